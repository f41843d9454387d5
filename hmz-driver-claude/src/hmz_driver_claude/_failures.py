"""Translating Claude Code's failures into hmz's errors, by their fields and never their text."""

from http import HTTPStatus

from hmz.flows.errors import (
    HarnessDropped,
    HarnessError,
    HarnessMissing,
    HarnessRefused,
    HarnessThrottled,
    HarnessUnrecoverable,
    ModelUnavailable,
    SessionError,
    SessionLost,
)
from hmz.plugins import failure_for_status, one_line
from hmz_driver_claude._messages import Result

_ERROR_BY_CAUSE: dict[str | None, type[HarnessError]] = {
    "account_on_hold": HarnessRefused,
    "authentication_failed": HarnessRefused,
    "billing_error": HarnessRefused,
    "cloud_credential_error": HarnessRefused,
    "model_not_found": ModelUnavailable,
    "oauth_org_not_allowed": HarnessRefused,
    "overloaded": HarnessDropped,
    "server_error": HarnessDropped,
}
_GUARDS: dict[str | None, str] = {
    "budget_exhausted": "claude reached its own spending limit",
    "hook_stopped": "a hook in Claude Code's settings stopped the turn",
    "max_turns": "claude reached its limit of steps (CLAUDE_CODE_MAX_TURNS)",
    "rapid_refill_breaker": "claude's context kept filling up right after it was compacted",
    "stop_hook_prevented": "a hook in Claude Code's settings stopped the turn",
}


def why_cut_short(result: Result, cause: str | None) -> str:
    """Return why the CLI ended a turn before the agent had finished, or "" if it did not."""
    if cause == "max_output_tokens":
        return "it reached the output limit"
    return _GUARDS.get(result.terminal_reason, "")


def translate_failure(
    result: Result, cause: str | None, resets_at: float | None, *, has_subscription: bool
) -> HarnessError:
    """Return the error for a failed result. `cause` is the preceding message's `error` field."""
    text = result.result or "; ".join(result.errors or ()) or result.subtype
    message = f"claude: {one_line(text)}"
    status = result.api_error_status
    if result.startup_failure_reason == "resume_target_not_found":
        return SessionLost(message)
    if reason := result.startup_failure_reason:
        return (SessionError if reason.startswith("resume_") else HarnessMissing)(message)
    if has_subscription and status == HTTPStatus.UNAUTHORIZED:
        # A login that has ended gives no status, so the login service may only be down.
        return HarnessDropped(
            f"{message.rstrip('.')}. Its login could not be renewed: "
            "if that lasts, run `claude auth login`"
        )
    if cause in _ERROR_BY_CAUSE:
        return _ERROR_BY_CAUSE[cause](message)
    if cause == "rate_limit" or status == 429:
        return HarnessThrottled(message, resets_at=resets_at)
    return failure_for_status(status, message) if status else HarnessUnrecoverable(message)

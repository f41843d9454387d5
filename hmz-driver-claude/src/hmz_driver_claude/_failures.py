"""Translating Claude Code's failures into hmz's errors, by their fields and never their text."""

from hmz.flows.errors import (
    HarnessDropped,
    HarnessError,
    HarnessMissing,
    HarnessRefused,
    HarnessThrottled,
    HarnessUnrecoverable,
    ModelUnavailable,
    SessionError,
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


def translate_failure(result: Result, cause: str | None, resets_at: float | None) -> HarnessError:
    """Return the error for a failed result. `cause` is the preceding message's `error` field."""
    text = result.result or "; ".join(result.errors or ()) or result.subtype
    message = f"claude: {one_line(text)}"
    status = result.api_error_status
    if reason := result.startup_failure_reason:
        return (SessionError if reason.startswith("resume_") else HarnessMissing)(message)
    if cause in _ERROR_BY_CAUSE:
        return _ERROR_BY_CAUSE[cause](message)
    if cause == "rate_limit" or status == 429:
        return HarnessThrottled(message, resets_at=resets_at)
    return failure_for_status(status, message) if status else HarnessUnrecoverable(message)

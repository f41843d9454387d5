"""Claude Code's failures as hmz's errors, told apart by fields and never by words."""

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
from hmz.plugins import Json, failure_for_status, one_line

_BY_CAUSE: dict[str | None, type[HarnessError]] = {
    "account_on_hold": HarnessRefused,
    "authentication_failed": HarnessRefused,
    "billing_error": HarnessRefused,
    "cloud_credential_error": HarnessRefused,
    "model_not_found": ModelUnavailable,
    "oauth_org_not_allowed": HarnessRefused,
    "overloaded": HarnessDropped,
    "server_error": HarnessDropped,
}


def failure_of(result: Json, cause: str | None, resets_at: float | None) -> HarnessError:
    """The error for a failed `result`. `cause` is the `error` of the message before it."""
    words = result.get("result") or "; ".join(result.get("errors") or ()) or result.get("subtype")
    message = f"claude: {one_line(words)}"
    status = result.get("api_error_status")
    if reason := result.get("startup_failure_reason"):
        return (SessionError if reason.startswith("resume_") else HarnessMissing)(message)
    if cause in _BY_CAUSE:
        return _BY_CAUSE[cause](message)
    if cause == "rate_limit" or status == 429:
        return HarnessThrottled(message, resets_at=resets_at)
    return failure_for_status(status, message) if status else HarnessUnrecoverable(message)

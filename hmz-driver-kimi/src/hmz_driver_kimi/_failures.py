"""Kimi's failures as hmz's errors, told apart by fields and never by words."""

from hmz.flows.errors import (
    HarnessDropped,
    HarnessError,
    HarnessRefused,
    HarnessThrottled,
    HarnessUnrecoverable,
    ModelUnavailable,
    SessionError,
)
from hmz.plugins import Json, failure_for_status, one_line

_NO_SUCH_SESSION, _SESSION_BUSY = 40401, 40901
_BY_CODE: dict[str, type[HarnessError]] = {
    "auth.login_required": HarnessRefused,
    "auth.model_not_resolved": ModelUnavailable,
    "auth.provisioning_required": HarnessRefused,
    "auth.token_missing": HarnessRefused,
    "auth.token_unauthorized": HarnessRefused,
    "model.config_invalid": ModelUnavailable,
    "model.not_configured": ModelUnavailable,
    "model.not_found": ModelUnavailable,
    "provider.auth_error": HarnessRefused,
    "provider.connection_error": HarnessDropped,
    "provider.not_found": ModelUnavailable,
    "provider.overloaded": HarnessDropped,
    "provider.rate_limit": HarnessThrottled,
}


def failure_of_turn(error: Json) -> HarnessError:
    """The error for the `error` of a failed turn."""
    code = error.get("code", "")
    message = _message(error.get("message") or code or "the turn failed")
    if code in _BY_CODE:
        return _BY_CODE[code](message)
    status = (error.get("details") or {}).get("statusCode")
    return failure_for_status(status, message) if status else HarnessUnrecoverable(message)


def failure_of_request(reply: Json) -> HarnessError:
    """The error for a reply of the server's that is not a success."""
    is_of_session = reply.get("code") in (_NO_SUCH_SESSION, _SESSION_BUSY)
    message = _message(reply.get("msg") or reply.get("message") or reply)
    return (SessionError if is_of_session else HarnessUnrecoverable)(message)


def _message(words: object) -> str:
    return f"kimi: {one_line(words)}"

"""Kimi's failures as hmz's errors, told apart by fields and never by words."""

import time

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

# Waiting is the engine's job, but Kimi tells of a provider's Retry-After only when it will retry.
ATTEMPTS = 2

_NO_SUCH_SESSION, _SESSION_BUSY = 40401, 40901
# Kimi's own pause before a first retry is under a second.
_LONGEST_PAUSE_SECONDS = 2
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


def failure_behind(retrying: Json) -> HarnessError | None:
    """Why Kimi means to try a request again; None if it is to be left to do so."""
    status, delay = retrying.get("statusCode"), retrying.get("delayMs", 0) / 1000
    message = _message(retrying.get("errorMessage") or "a request failed")
    if delay > _LONGEST_PAUSE_SECONDS and (status == 429 or retrying.get("failedAttempt") == 1):
        return HarnessThrottled(message, resets_at=time.time() + delay)
    # Kimi's retry goes on from half a message, whose first half would be missing from the answer.
    if retrying.get("agentId") == "main" and retrying.get("maxAttempts") == ATTEMPTS:
        return failure_for_status(status, message)
    return None


def failure_of_request(reply: Json) -> HarnessError:
    """The error for a reply of the server's that is not a success."""
    is_of_session = reply.get("code") in (_NO_SUCH_SESSION, _SESSION_BUSY)
    message = _message(reply.get("msg") or reply.get("message") or reply)
    return (SessionError if is_of_session else HarnessUnrecoverable)(message)


def _message(words: object) -> str:
    return f"kimi: {one_line(words)}"

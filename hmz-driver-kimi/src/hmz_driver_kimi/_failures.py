"""Translating Kimi's failures into hmz's errors, never by what the agent said."""

import time

from hmz.flows.errors import (
    HarnessContended,
    HarnessDropped,
    HarnessError,
    HarnessRefused,
    HarnessThrottled,
    HarnessUnrecoverable,
    ModelUnavailable,
    SessionLost,
)
from hmz.plugins import failure_for_plan, failure_for_status, one_line
from hmz_driver_kimi._messages import HttpReply, Retry, TurnError

# The engine does the retrying, but Kimi reports a Retry-After only if it has an attempt left.
MAX_ATTEMPTS = 2

_ERROR_BY_REPLY_CODE: dict[object, type[HarnessError]] = {
    40401: SessionLost,
    40901: HarnessContended,
}
# A login that cannot be renewed has the code "internal", whatever the cause.
_ERROR_BY_NAME: dict[str, type[HarnessError]] = {
    "OAuthConnectionError": HarnessDropped,
    "OAuthUnauthorizedError": HarnessRefused,
    "RetryableRefreshError": HarnessDropped,
}
# Kimi's own first backoff is under a second, so a longer one is the provider's Retry-After.
_MAX_BACKOFF_SECONDS = 2
_ERROR_BY_CODE: dict[str, type[HarnessError]] = {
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


def translate_turn_error(error: TurnError) -> HarnessError:
    message = _message(error.message or error.code or "the turn failed")
    if failure := failure_for_plan(message):
        return failure
    if kind := _ERROR_BY_NAME.get(error.name) or _ERROR_BY_CODE.get(error.code):
        return kind(message)
    status = error.details.status_code if error.details else None
    return failure_for_status(status, message) if status else HarnessUnrecoverable(message)


def failure_instead_of_retry(retry: Retry) -> HarnessError | None:
    """Return the error to fail the turn with, or None to let Kimi retry the request."""
    delay = retry.delay_ms / 1000
    message = _message(retry.error_message or "a request failed")
    if delay > _MAX_BACKOFF_SECONDS and (retry.status_code == 429 or retry.failed_attempt == 1):
        return HarnessThrottled(message, resets_at=time.time() + delay)
    # Kimi's retry continues a half-written message, so the answer would lack its first half.
    if retry.agent_id == "main" and retry.max_attempts == MAX_ATTEMPTS:
        return failure_for_plan(message) or failure_for_status(retry.status_code, message)
    return None


def translate_http_error(reply: HttpReply) -> HarnessError:
    message = _message(reply.msg or reply.message or f"a request failed with code {reply.code}")
    return _ERROR_BY_REPLY_CODE.get(reply.code, HarnessUnrecoverable)(message)


def _message(text: str) -> str:
    return f"kimi: {one_line(text)}"

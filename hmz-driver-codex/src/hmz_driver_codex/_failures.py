"""Codex's failures as hmz's errors, told apart by fields and never by the agent's words."""

from hmz.flows.errors import (
    HarnessContended,
    HarnessDropped,
    HarnessError,
    HarnessRefused,
    HarnessThrottled,
    HarnessUnrecoverable,
    ModelUnavailable,
    SessionError,
)
from hmz.plugins import Json, RpcError, failure_for_status, one_line

_BY_CAUSE: dict[str, type[HarnessError]] = {
    "apiKeySpendLimitExceeded": HarnessRefused,
    "flexUnavailable": HarnessThrottled,
    "internalServerError": HarnessDropped,
    "modelNotFound": ModelUnavailable,
    "organizationSpendLimitExceeded": HarnessRefused,
    "policyCapacityUnavailable": HarnessDropped,
    "projectSpendLimitExceeded": HarnessRefused,
    "rateLimitExceeded": HarnessThrottled,
    "serverOverloaded": HarnessDropped,
    "unauthorized": HarnessRefused,
}
# Every refusal to load a thread has the same code.
_BY_REFUSAL: dict[str, type[HarnessError]] = {
    "no rollout found": SessionError,
    "invalid session id": SessionError,
    "invalid thread id": SessionError,
    "is archived": SessionError,
    "already has an active writer": HarnessContended,
    "is closing": HarnessContended,
}


def failure_of(error: Json, rate_limits: Json, missing_key: str | None) -> HarnessError:
    """The error for a turn's `error`. `missing_key` is the provider's variable, if it is unset."""
    words = error.get("additionalDetails") or error.get("message") or "the turn failed"
    message = f"codex: {one_line(words)}"
    match error.get("codexErrorInfo"):
        case "usageLimitExceeded":
            return HarnessThrottled(message, resets_at=_reset_time(rate_limits))
        case str(cause) if cause in _BY_CAUSE:
            return _BY_CAUSE[cause](message)
        case dict(cause):
            for details in cause.values():
                if "httpStatusCode" in details:
                    return failure_for_status(details["httpStatusCode"], message)
        case "other" if missing_key and missing_key in words:
            return HarnessRefused(message)
    return HarnessUnrecoverable(message)


def is_worth_codex_retrying(error: Json) -> bool:
    """Codex gives up a WebSocket for plain HTTP only after all its tries, so let it have them."""
    match error.get("codexErrorInfo"):
        case dict(cause):
            status = max((one.get("httpStatusCode") or 0 for one in cause.values()), default=0)
            over_websocket = "url: ws" in (error.get("additionalDetails") or "")
            return not status or (over_websocket and status < 500 and status not in (401, 429))
        case cause:
            return cause not in _BY_CAUSE


def refusal_of(error: RpcError) -> HarnessError:
    kinds = (kind for words, kind in _BY_REFUSAL.items() if words in str(error))
    return next(kinds, HarnessUnrecoverable)(f"codex: {one_line(error)}")


def _reset_time(rate_limits: Json) -> float | None:
    windows = filter(None, (rate_limits.get("primary"), rate_limits.get("secondary")))
    spent = [one for one in windows if one["usedPercent"] >= 100 and one.get("resetsAt")]
    return max((one["resetsAt"] for one in spent), default=None)

"""Translating Codex's failures into hmz's errors, never by what the agent said."""

from collections.abc import Collection

from hmz.flows.errors import (
    HarnessContended,
    HarnessDropped,
    HarnessError,
    HarnessRefused,
    HarnessThrottled,
    HarnessUnrecoverable,
    ModelUnavailable,
    SessionError,
    SessionLost,
)
from hmz.plugins import (
    Json,
    RpcError,
    failure_for_mcp_server,
    failure_for_plan,
    failure_for_status,
    one_line,
)
from hmz_driver_codex._messages import RateLimits, TurnError

_ERROR_BY_CAUSE: dict[str, type[HarnessError]] = {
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
_GUARDS = ("sessionBudgetExceeded", "tooManyDenials")
# Its cause is only "other".
_OUTPUT_LIMIT = "reason: max_output_tokens"
# Every failure to load a thread has the same error code, so only the text tells them apart.
_LOAD_ERROR_BY_TEXT: dict[str, type[HarnessError]] = {
    "no rollout found": SessionLost,
    "invalid session id": SessionLost,
    "invalid thread id": SessionLost,
    "is archived": SessionError,
    "already has an active writer": HarnessContended,
    "is closing": HarnessContended,
}


def translate_failure(
    error: TurnError, rate_limits: RateLimits, missing_key: str | None
) -> HarnessError:
    """Return the error for a failed turn. `missing_key` names the API key's variable, if unset."""
    text = error.additional_details or error.message or "the turn failed"
    message = f"codex: {one_line(text)}"
    if (details := error.http_details) is not None:
        return failure_for_plan(message) or failure_for_status(details["httpStatusCode"], message)
    match error.codex_error_info:
        case "usageLimitExceeded":
            return HarnessThrottled(message, resets_at=rate_limits.resets_at)
        case str(cause) if cause in _ERROR_BY_CAUSE:
            return _ERROR_BY_CAUSE[cause](message)
        case "other" if missing_key and missing_key in text:
            return HarnessRefused(message)
    return failure_for_plan(message) or HarnessUnrecoverable(message)


def translate_blocking_hook(run: Json) -> HarnessError:
    """Return the error for a turn that this run of a hook ended before the model was asked."""
    event = run["eventName"][:1].upper() + run["eventName"][1:]  # As config.toml spells it.
    reason = one_line(" ".join(entry["text"] for entry in run.get("entries") or ()))
    return HarnessUnrecoverable(
        f"codex: a {event} hook blocked the prompt: {reason or 'it gave no reason'}"
    )


def reason_cut_short(error: TurnError) -> str:
    """Return why the answer is unfinished, or "" if `error` is a failure and not a limit."""
    if _OUTPUT_LIMIT in error.message:
        return "it reached the output limit"
    return one_line(error.message) if error.codex_error_info in _GUARDS else ""


def should_let_codex_retry(error: TurnError) -> bool:
    """Return True for a connection failure: Codex falls back to HTTP only after all its retries."""
    if not isinstance(error.codex_error_info, dict):
        return error.codex_error_info not in _ERROR_BY_CAUSE
    status = (error.http_details or {}).get("httpStatusCode")
    over_websocket = "url: ws" in (error.additional_details or "")
    return not status or (over_websocket and status < 500 and status not in (401, 429))


def translate_load_error(error: RpcError, mcp_servers: Collection[str] = ()) -> HarnessError:
    _, is_about_servers, reasons = str(error).partition(
        "required MCP servers failed to initialize:"
    )
    for name in mcp_servers if is_about_servers else ():
        if f" {name}: " in reasons:
            return failure_for_mcp_server("codex", name, reasons.partition(f" {name}: ")[2])
    kinds = (kind for text, kind in _LOAD_ERROR_BY_TEXT.items() if text in str(error))
    return next(kinds, HarnessUnrecoverable)(f"codex: {one_line(error)}")

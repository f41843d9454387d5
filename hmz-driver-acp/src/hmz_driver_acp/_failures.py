"""Translating ACP error replies into hmz's errors, never by what the agent said."""

import re

from hmz.flows.errors import (
    HarnessDropped,
    HarnessError,
    HarnessRefused,
    HarnessThrottled,
    HarnessUnrecoverable,
)
from hmz.plugins import RpcError, failure_for_plan, failure_for_status, one_line

AUTH_REQUIRED = -32000
_RESOURCE_NOT_FOUND = -32002

# ACP has no field for an HTTP status, but the providers' SDKs put it in their messages.
_STATUS = re.compile(r"(?i)(?:^|\b(?:status(?: code)?|HTTP):? |\((?=\d+\)))([45]\d\d)\b")
_STATUS_FIELDS = ("http_status", "httpStatus", "status", "statusCode", "status_code")
_BROKEN_CONNECTION = re.compile(
    r"(?i)connection|cannot connect|socket|fetch failed|terminated|timed out|stream ended|ECONN"
    r"|refresh failed: 5\d\d"
)
_QUOTA = re.compile(r"(?i)quota (has been )?(exceeded|exhausted)|exceeded your current quota")
# Only an id may come between, or a missing model or file would cost the session its history.
_NO_SESSION = re.compile(
    r"(?i)(unknown|no such) session|session( \S*[^\s:])? (was |does )?not (found|exist)"
    r"|invalid session identifier \"|no previous sessions found"
)


def error_text(error: RpcError) -> str:
    """Return the text of an error reply, as one line."""
    match error.data:
        case {"details": details} if details:
            text = one_line(details)
        case {"message": str(more)} | {"error": str(more)} | str(more) if more not in str(error):
            text = one_line(f"{error}: {more}")
        case _:
            text = one_line(error)
    return text.removeprefix("Internal error: ")


def says_session_is_gone(error: RpcError) -> bool:
    return error.code == _RESOURCE_NOT_FOUND or bool(_NO_SESSION.search(error_text(error)))


def is_loop_guard(error: RpcError) -> bool:
    """Return True if Qwen ended the turn because of repeated or too many tool calls."""
    return isinstance(error.data, dict) and error.data.get("code") == "LOOP_DETECTED"


def _http_status(error: RpcError) -> int | None:
    data = error.data if isinstance(error.data, dict) else {}
    # Qwen and Gemini use the status as the error's code.
    for value in (error.code, *map(data.get, _STATUS_FIELDS)):
        if isinstance(value, int) and 400 <= value < 600:
            return value
    found = _STATUS.search(error_text(error))
    return int(found[1]) if found else None


def translate_failure(cli: str, error: RpcError, status: int | None = None) -> HarnessError:
    """Return the error for a reply. `status` is the HTTP status, if it was reported separately."""
    text = error_text(error)
    message = f"{cli}: {text}"
    if failure := failure_for_plan(message):
        return failure
    if _QUOTA.search(text):
        return HarnessThrottled(message)
    if error.code == AUTH_REQUIRED:
        return HarnessRefused(message)
    status = status or _http_status(error)
    if status is not None and status >= 400:
        return failure_for_status(status, message)
    return (HarnessDropped if _BROKEN_CONNECTION.search(text) else HarnessUnrecoverable)(message)

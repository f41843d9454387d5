"""Translating ACP error replies into hmz's errors, never by what the agent said."""

import re

from hmz.flows.errors import HarnessDropped, HarnessError, HarnessRefused, HarnessUnrecoverable
from hmz.plugins import RpcError, failure_for_status, one_line

AUTH_REQUIRED = -32000

# ACP has no field for an HTTP status, but the providers' SDKs start their messages with it.
_STATUS = re.compile(r"([45]\d\d)\b")
_BROKEN_CONNECTION = re.compile(
    r"(?i)connection|cannot connect|socket|fetch failed|terminated|timed out|stream ended|ECONN"
)


def error_text(error: RpcError) -> str:
    """Return the text of an error reply, as one line."""
    details = error.data.get("details") if isinstance(error.data, dict) else None
    return one_line(details or error).removeprefix("Internal error: ")


def translate_failure(cli: str, error: RpcError, status: int | None = None) -> HarnessError:
    """Return the error for a reply. `status` is the HTTP status, if it was reported separately."""
    text = error_text(error)
    message = f"{cli}: {text}"
    if error.code == AUTH_REQUIRED:
        return HarnessRefused(message)
    if status is None and (found := _STATUS.match(text)):
        status = int(found[1])
    if status is not None and status >= 400:
        return failure_for_status(status, message)
    return (HarnessDropped if _BROKEN_CONNECTION.search(text) else HarnessUnrecoverable)(message)

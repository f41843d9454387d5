"""ACP's failures as hmz's errors, read from the error reply and never from the agent's words."""

import re

from hmz.flows.errors import HarnessDropped, HarnessError, HarnessRefused, HarnessUnrecoverable
from hmz.plugins import RpcError, failure_for_status, one_line

AUTH_REQUIRED = -32000

# The protocol has no field for a provider's status: the providers' SDKs start their errors with it.
_STATUS = re.compile(r"([45]\d\d)\b")
_BROKEN_CONNECTION = re.compile(
    r"(?i)connection|cannot connect|socket|fetch failed|terminated|timed out|stream ended|ECONN"
)


def words_of(error: RpcError) -> str:
    """What an error reply says, on one line."""
    details = error.data.get("details") if isinstance(error.data, dict) else None
    return one_line(details or error).removeprefix("Internal error: ")


def failure_of(cli: str, error: RpcError, status: int | None = None) -> HarnessError:
    """The error for a reply. `status` is the provider's, if the CLI gave that apart."""
    words = words_of(error)
    message = f"{cli}: {words}"
    if error.code == AUTH_REQUIRED:
        return HarnessRefused(message)
    if status is None and (stated := _STATUS.match(words)):
        status = int(stated[1])
    if status is not None and status >= 400:
        return failure_for_status(status, message)
    return (HarnessDropped if _BROKEN_CONNECTION.search(words) else HarnessUnrecoverable)(message)

"""The `status`, `error` and `traceback` fields of the events that end a run, call or turn."""

import asyncio

from hmz._utils.tracebacks import flow_traceback
from hmz.flows import BudgetExceeded, FlowCancelled, FlowException
from hmz.plugins.events import Status


def status_of(error: BaseException | None) -> Status:
    if error is None:
        return "done"
    if isinstance(error, BaseExceptionGroup):
        statuses = {status_of(one) for one in error.exceptions}
        return statuses.pop() if len(statuses) == 1 else "failed"
    if isinstance(error, BudgetExceeded):
        return "spent"
    if isinstance(error, FlowCancelled | asyncio.CancelledError | KeyboardInterrupt):
        return "stopped"
    return "failed"


def traceback_of(error: BaseException | None) -> str | None:
    return flow_traceback(error) if error is not None and status_of(error) == "failed" else None


def describe(error: BaseException | None) -> str | None:
    """Return an error's message, with its type in front unless it is one of hmz's own."""
    if error is None:
        return None
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(dict.fromkeys(str(describe(one)) for one in error.exceptions))
    if isinstance(error, FlowException) and str(error):
        return str(error)
    return ": ".join(filter(None, (type(error).__name__, str(error))))

"""Formatting the error that ended a run."""

from hmz.flows import EnvError, HarnessError, InputError, RecordError
from hmz.runs import Run

# These are not bugs in the flow, so a traceback would add nothing to their message.
_SHOWN_WITHOUT_TRACEBACK = (HarnessError, EnvError, InputError, RecordError)


def error_message(run: Run) -> str | None:
    """Return a message for `run.error`, or None if it needs the traceback from `flow_traceback`."""
    error = run.error
    while isinstance(error, BaseExceptionGroup) and run.status == "spent":
        error = error.exceptions[0]
    return (
        str(error)
        if run.status != "failed" or isinstance(error, _SHOWN_WITHOUT_TRACEBACK)
        else None
    )

"""A flow's exception, with the flow's frames and none of the engine's."""

import asyncio
import contextlib
import os
from traceback import StackSummary, TracebackException

import hmz
from hmz.flows import EnvError, HarnessError, InputError, RecordError
from hmz.runs import Run

# The world failed, not the flow: its frames would add nothing.
_SELF_EXPLAINING = (HarnessError, EnvError, InputError, RecordError)
_MACHINERY = (
    os.path.dirname(hmz.__file__) + os.sep,
    os.path.dirname(asyncio.__file__) + os.sep,
    contextlib.__file__,
)


def error_message(run: Run) -> str | None:
    """Why a run ended badly, if a line says enough. Else its error needs `flow_traceback`."""
    error = run.error
    while isinstance(error, BaseExceptionGroup) and run.status == "spent":
        error = error.exceptions[0]
    return str(error) if run.status != "failed" or isinstance(error, _SELF_EXPLAINING) else None


def flow_traceback(error: BaseException) -> str:
    report = TracebackException.from_exception(error)
    _trim(report)
    return "".join(report.format()).rstrip()


def _trim(report: TracebackException) -> bool:
    """Whether it, or an exception that it is linked to, passed through a flow."""
    linked = (report.__cause__, report.__context__, *(report.exceptions or ()))
    through_flow = [_trim(one) for one in linked if one is not None]
    own = [frame for frame in report.stack if not frame.filename.startswith(_MACHINERY)]
    # With no frame of a flow's, the fault is ours, and those frames are what a report needs.
    if not (own or any(through_flow)):
        return False
    report.stack = StackSummary.from_list(own)
    return True

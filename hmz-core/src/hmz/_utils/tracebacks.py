"""Formatting a traceback for a flow's author."""

import asyncio
import contextlib
import os
from traceback import StackSummary, TracebackException

_INTERNAL_PATHS = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(asyncio.__file__) + os.sep,
    contextlib.__file__,
)


def flow_traceback(error: BaseException) -> str:
    """Format the traceback of `error`, without the frames of hmz and asyncio.

    An error that never passed through a flow keeps all its frames.
    """
    report = TracebackException.from_exception(error)
    _drop_internal_frames(report)
    return "".join(report.format()).rstrip()


def _drop_internal_frames(report: TracebackException) -> bool:
    """Drop internal frames. Return True if it or a chained exception passed through a flow."""
    chained = (report.__cause__, report.__context__, *(report.exceptions or ()))
    through_flow = [_drop_internal_frames(one) for one in chained if one is not None]
    flow_frames = [
        frame for frame in report.stack if not frame.filename.startswith(_INTERNAL_PATHS)
    ]
    # With no frame from a flow, the bug is in hmz, and a bug report needs the internal frames.
    if not (flow_frames or any(through_flow)):
        return False
    report.stack = StackSummary.from_list(flow_frames)
    return True

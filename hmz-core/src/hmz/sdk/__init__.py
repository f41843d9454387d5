"""Running flows from Python. `fakes`, for testing them, comes from a distribution of its own."""

from hmz.engine import Performer, RunningCall
from hmz.loading import FlowEntry
from hmz.runs import History, Run, RunSummary, Settings, read_budget
from hmz.sdk._flows import Flows, current_context
from hmz.sdk._hmz import Hmz

__all__ = [
    "FlowEntry",
    "Flows",
    "History",
    "Hmz",
    "Performer",
    "Run",
    "RunSummary",
    "RunningCall",
    "Settings",
    "current_context",
    "read_budget",
]

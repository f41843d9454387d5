"""Running flows from Python. `fakes`, for testing them, comes from a distribution of its own."""

from hmz.config import Settings, read_budget
from hmz.engine import AgentSpec, RunningCall
from hmz.loading import FlowEntry
from hmz.records import History, RunSummary, is_agent_process
from hmz.runs import Run, RunControl
from hmz.sdk._detached import DetachedOptions, DetachedRun
from hmz.sdk._flows import Flows, current_context
from hmz.sdk._hmz import Hmz

Performer = AgentSpec
"""An earlier name for `AgentSpec`."""

__all__ = [
    "AgentSpec",
    "DetachedOptions",
    "DetachedRun",
    "FlowEntry",
    "Flows",
    "History",
    "Hmz",
    "Performer",
    "Run",
    "RunControl",
    "RunSummary",
    "RunningCall",
    "Settings",
    "current_context",
    "is_agent_process",
    "read_budget",
]

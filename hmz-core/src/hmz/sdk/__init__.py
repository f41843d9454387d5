"""Running flows from Python. `fakes`, for testing them, comes from a distribution of its own."""

from types import ModuleType
from typing import TYPE_CHECKING

import importlib_metadata

from hmz.engine import Performer, RunningCall
from hmz.loading import FlowEntry
from hmz.plugins import hints
from hmz.runs import History, Run, RunSummary, Settings, read_budget
from hmz.sdk._flows import Flows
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
    "read_budget",
]

if TYPE_CHECKING:
    # For its types alone: at runtime, whatever the entry point names.
    from hmz_driver_fake import fakes as fakes
else:

    def __getattr__(name: str) -> ModuleType:
        if name != "fakes":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        for entry_point in importlib_metadata.entry_points(group=__name__, name=name):
            globals()[name] = entry_point.load()
            return globals()[name]
        raise ImportError(f"hmz.sdk.fakes is not installed: install {hints.FAKES_DISTRIBUTION}")

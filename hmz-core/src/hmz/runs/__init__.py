"""One run from start to end: its settings, its arguments, its record, resuming, and signals."""

from hmz.runs._casting import performer_for, unusable_settings
from hmz.runs._history import History, RunSummary
from hmz.runs._launch import Launch, Rehearsal
from hmz.runs._limits import read_budget, read_seconds
from hmz.runs._run import Run
from hmz.runs._services import Installation, RunServices
from hmz.runs._settings import Settings, decode_saved
from hmz.runs._stream import Observer

__all__ = [
    "History",
    "Installation",
    "Launch",
    "Observer",
    "Rehearsal",
    "Run",
    "RunServices",
    "RunSummary",
    "Settings",
    "decode_saved",
    "performer_for",
    "read_budget",
    "read_seconds",
    "unusable_settings",
]

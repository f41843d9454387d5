"""Calls, grants, sessions, turns, budgets, hooks and state. Knows no file, process or terminal."""

from hmz.engine._calls import Call, RunningCall, running_calls
from hmz.engine._engine import AgentSpec, Engine, Library, Policy
from hmz.engine._ledger import Ledger, check_budget
from hmz.engine._outcomes import describe, status_of
from hmz.engine._params import fit_params

__all__ = [
    "AgentSpec",
    "Call",
    "Engine",
    "Ledger",
    "Library",
    "Policy",
    "RunningCall",
    "check_budget",
    "describe",
    "fit_params",
    "running_calls",
    "status_of",
]

"""Flow calls, grants, sessions, turns, budgets, hooks and state.

The engine holds all policy, and touches no file, process or terminal itself.
"""

from hmz.engine._agent_spec import AgentSpec
from hmz.engine._artifacts import Artifacts
from hmz.engine._calls import Call, RunningCall, running_calls
from hmz.engine._config import EngineConfig
from hmz.engine._deny import check_rule
from hmz.engine._engine import Engine, FlowResolver
from hmz.engine._ledger import CostCeiling, Ledger, check_budget
from hmz.engine._outcomes import describe, status_of, traceback_of
from hmz.engine._params import validate_params
from hmz.engine._preflight import check_agent_ready, warn_of_unverified
from hmz.engine._schemas import summarize_errors
from hmz.engine._scope import CallScope

__all__ = [
    "AgentSpec",
    "Artifacts",
    "Call",
    "CallScope",
    "CostCeiling",
    "Engine",
    "EngineConfig",
    "FlowResolver",
    "Ledger",
    "RunningCall",
    "check_agent_ready",
    "check_budget",
    "check_rule",
    "describe",
    "running_calls",
    "status_of",
    "summarize_errors",
    "traceback_of",
    "validate_params",
    "warn_of_unverified",
]

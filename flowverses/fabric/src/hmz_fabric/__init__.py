"""Sequential, parallel and conditional combinators for hmz."""

import importlib
from typing import TYPE_CHECKING

_MODULES = {
    "AgentId": "_messages",
    "AgentStep": "_steps",
    "ConditionalFlow": "_combinators",
    "DataPayload": "_messages",
    "FlowStep": "_steps",
    "Message": "_messages",
    "Outcome": "_messages",
    "ParallelFlow": "_combinators",
    "RunContext": "_runtime",
    "Runtime": "_runtime",
    "SequentialFlow": "_combinators",
    "Step": "_steps",
    "StepNotRegistered": "_runtime",
}
__all__ = [
    "AgentId",
    "AgentStep",
    "ConditionalFlow",
    "DataPayload",
    "FlowStep",
    "Message",
    "Outcome",
    "ParallelFlow",
    "RunContext",
    "Runtime",
    "SequentialFlow",
    "Step",
    "StepNotRegistered",
]

if TYPE_CHECKING:
    from hmz_fabric._combinators import ConditionalFlow, ParallelFlow, SequentialFlow
    from hmz_fabric._messages import AgentId, DataPayload, Message, Outcome
    from hmz_fabric._runtime import RunContext, Runtime, StepNotRegistered
    from hmz_fabric._steps import AgentStep, FlowStep, Step
else:
    # Import lazily: every hmz command loads this package for its plugin, and needs none of these.
    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

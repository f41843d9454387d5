"""A flow's `ctx`."""

from typing import Any

from hmz.engine._artifacts import Artifacts
from hmz.engine._ledger import Ledger
from hmz.flows import Budget, Flow, FlowState, Usage


class CallContext:
    """Implements `FlowContext`, and exposes nothing else."""

    def __init__(
        self,
        flow: Flow[Any],
        ledger: Ledger,
        state: FlowState | None,
        artifacts: Artifacts,
        *,
        resumed: bool,
    ) -> None:
        self.flow = flow
        self.state = state
        self.resumed = resumed
        self._ledger = ledger
        self._artifacts = artifacts

    @property
    def budget(self) -> Budget:
        return self._ledger.budget

    @property
    def usage(self) -> Usage:
        return self._ledger.usage

    def artifact(self, name: str, value: Any) -> None:
        self._artifacts.set(name, value)

    def __repr__(self) -> str:
        return f"<context of {self.flow.ref}>"

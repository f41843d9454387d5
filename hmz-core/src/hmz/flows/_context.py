"""A flow's `ctx` argument."""

from __future__ import annotations

from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from hmz.flows._budgets import Budget, Usage
    from hmz.flows._flow import Flow


class FlowState(MutableMapping[str, Any]):
    """A mapping that outlives the run. Values are JSON, or sessions.

    A write has been saved when it returns. A read returns a copy, so write a changed list back.
    """


class FlowContext(Protocol):
    """The `ctx` of one call of a flow."""

    @property
    def flow(self) -> Flow[Any]:
        """The flow that is running."""
        ...

    @property
    def budget(self) -> Budget:
        """The most that `usage` can reach: the tighter of this call's limits and those above."""
        ...

    @property
    def usage(self) -> Usage:
        """What this call has spent so far, with the flows it called."""
        ...

    @property
    def state(self) -> FlowState | None:
        """The call's saved state, or None unless the flow is `resumable`."""
        ...

    @property
    def resumed(self) -> bool:
        """Whether this call continues one from before the run was stopped."""
        ...

    def artifact(self, name: str, value: Any) -> None:
        """Save a JSON value for `run_ended.artifacts` and the report, replacing any of that name.

        All the calls of a run share the names. The value outlives a crash and a resumption.

        Raises:
            StateNotSerializable: The value is not JSON.
            ValueError: The name is `work`, which is hmz's own.
        """
        ...

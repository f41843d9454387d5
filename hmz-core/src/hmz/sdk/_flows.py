"""Looking at flows without running them."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hmz.engine import RunningCall, running_calls
from hmz.flows import Flow
from hmz.loading import FlowEntry, Loader, catalogue, parse_ref
from hmz.plugins import AgentRole, Place, agent_shortfall, events
from hmz.runs import Installation, RunServices


class Flows:
    """The flows that can be run from one project folder. Loading one runs its module's code."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation

    def __iter__(self) -> Iterator[FlowEntry]:
        """Every visible flow, nearest first."""
        with self._loader() as loader:
            return iter(catalogue(loader))

    def places(self) -> list[Place]:
        with self._loader() as loader:
            return loader.sources.places

    def load(self, ref: str) -> Flow[Any]:
        """The flow that `-f` would find, fetched on the spot if need be."""
        with self._loader() as loader:
            return loader.load(ref)

    def path(self, ref: str) -> Path:
        """The file or folder that holds a flow, which is not imported."""
        with self._loader() as loader:
            return loader.locate(parse_ref(ref))

    def candidates(self, flow: Flow[Any], role: AgentRole) -> dict[str, str | None]:
        """For each installed driver, why it cannot fill `role`, or None if it can."""
        shortfalls = {
            name: agent_shortfall(flow.title, role, harness=name, mixins=driver.mixins)
            for name, driver in self._installation.plugins.drivers.items()
        }
        return {name: str(error) if error else None for name, error in shortfalls.items()}

    def running(self) -> list[RunningCall]:
        """Every flow call going in this process, oldest first."""
        return running_calls()

    @contextmanager
    def _loader(self) -> Iterator[Loader]:
        services = RunServices(self._installation, _warn)
        with closing(Loader(self._installation.plugins, services)) as loader:
            yield loader


def _warn(event: events.Event) -> None:
    if isinstance(event, events.Notice) and event.level == "warning":
        warnings.warn(event.text, stacklevel=1)

"""What the caller of a run asked for, before any of it is checked."""

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from hmz.flows import Budget, Flow
from hmz.flows._flow import PendingFlow
from hmz.loading import Loader
from hmz.plugins import Person
from hmz.runs._event_bus import Observer


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """The arguments of `Hmz.run`. A resumed run takes what is left out from its record."""

    flow: str | os.PathLike[str] | Flow[Any] | None = None
    task: str | None = None
    agents: Mapping[str, str] | Sequence[str] = ()
    envs: Mapping[str, str] | Sequence[str] = ()
    params: BaseModel | Mapping[str, object] | Sequence[str] = ()
    budget: Budget | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """Settings to override, such as `max_cost`. None leaves one as it is."""
    resume: bool | str = False
    """A run's id, or True for the newest unfinished run."""
    person: Person | None = None
    observers: Sequence[Observer] = ()
    echo_prints: bool = True
    chdir: bool = False
    debug: bool = False
    quiet: bool | None = None

    @property
    def ref(self) -> str | None:
        """The flow as a ref that another process could load."""
        if isinstance(self.flow, PendingFlow):
            return self.flow.pending_ref
        if isinstance(self.flow, Flow):
            file = inspect.getfile(inspect.unwrap(self.flow.function))
            return f"{os.path.abspath(file)}:{self.flow.name}"
        return os.path.abspath(self.flow) if isinstance(self.flow, os.PathLike) else self.flow

    @property
    def loaded_flow(self) -> Flow[Any] | None:
        """The flow, if the caller has already imported it."""
        if isinstance(self.flow, Flow) and not isinstance(self.flow, PendingFlow):
            return self.flow
        return None

    def origin(self, loader: Loader) -> str:
        """Return the one spelling that all refs to this flow share."""
        return str(self.ref) if self.loaded_flow else loader.origin(str(self.ref))

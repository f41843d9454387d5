"""What was asked for, and the plan that it comes to once it has been checked."""

import inspect
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

from hmz.engine import AgentSpec, Ledger
from hmz.flows import Budget, Flow, FlowParams
from hmz.flows._flow import PendingFlow
from hmz.loading import Loader
from hmz.plugins import AgentRole, EnvRole, Person, Workspace, events, without_credentials
from hmz.runs._limits import budget_json
from hmz.runs._stream import Observer


class Rehearsal(NamedTuple):
    """Ready-made agents and folders, in place of the installed ones."""

    agents: Mapping[str, AgentSpec]
    envs: Mapping[str, Workspace]
    local: Workspace
    default_agent: Callable[[AgentRole], AgentSpec]
    default_env: Callable[[EnvRole], Workspace]
    journal: Path | None


class Launch(NamedTuple):
    """The arguments of `Hmz.run`. On resuming, what is left out is as it was."""

    flow: str | os.PathLike[str] | Flow[Any] | None
    task: str | None
    agents: Mapping[str, str] | Sequence[str] = ()
    envs: Mapping[str, str] | Sequence[str] = ()
    params: BaseModel | Mapping[str, object] | Sequence[str] = ()
    budget: Budget | None = None
    resume: bool | str = False
    person: Person | None = None
    observers: Sequence[Observer] = ()
    echo_prints: bool = True
    chdir: bool = False
    rehearsal: Rehearsal | None = None

    @property
    def ref(self) -> str | None:
        """The flow as text, from which another process could load it."""
        if isinstance(self.flow, PendingFlow):
            return self.flow.pending_ref
        if isinstance(self.flow, Flow):
            file = inspect.getfile(inspect.unwrap(self.flow.function))
            return f"{os.path.abspath(file)}:{self.flow.name}"
        return os.path.abspath(self.flow) if isinstance(self.flow, os.PathLike) else self.flow

    @property
    def defined_flow(self) -> Flow[Any] | None:
        return (
            self.flow
            if isinstance(self.flow, Flow) and not isinstance(self.flow, PendingFlow)
            else None
        )

    def origin(self, loader: Loader) -> str:
        return str(self.ref) if self.defined_flow else loader.origin(str(self.ref))


@dataclass(kw_only=True, eq=False, repr=False)
class Plan:
    """A launch that nothing is known to be wrong with, short of reaching its machines."""

    flow: Flow[Any]
    task: str
    params: FlowParams
    budget: Budget
    performers: dict[str, AgentSpec]
    envs: dict[str, str] = field(default_factory=dict)
    given_params: Any = field(default_factory=dict)
    spent_before: dict[str, Any] | None = None
    ref: str = ""
    origin: str = ""

    def started(self, folder: Path, *, resumed: bool) -> events.RunStarted:
        return events.RunStarted(
            flow=without_credentials(self.ref),
            name=self.flow.title,
            origin=self.origin,
            task=self.task,
            folder=str(folder),
            agents={role: str(performer) for role, performer in self.performers.items()},
            envs=self.envs,
            params=as_json(self.given_params),
            budget=budget_json(self.budget),
            usage=self.spent_before or Ledger.blank().usage_json(),
            resumed=resumed,
        )


def as_json(value: object) -> Any:
    try:
        return json.loads(to_json(value, fallback=repr, inf_nan_mode="strings"))
    except ValueError:
        return repr(value)

"""What was asked for, and the plan that it comes to once it has been checked."""

import inspect
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from hmz.engine import Performer, check_budget, fit_params
from hmz.flows import Budget, Flow, FlowParams, InputError
from hmz.flows._flow import PendingFlow
from hmz.loading import Loader
from hmz.plugins import AgentRole, EnvRole, Person, Workspace, events, limits, without_credentials
from hmz.runs import _arguments as arguments
from hmz.runs._casting import cast, check_roles
from hmz.runs._limits import budget_from_json, budget_json, read_budget
from hmz.runs._record import Past
from hmz.runs._services import Installation, RunServices
from hmz.runs._stream import Observer


@dataclass(frozen=True, kw_only=True)
class Rehearsal:
    """Ready-made agents and folders, in place of the installed ones."""

    agents: Mapping[str, Performer]
    envs: Mapping[str, Workspace]
    local: Workspace
    default_agent: Callable[[AgentRole], Performer]
    default_env: Callable[[EnvRole], Workspace]
    journal: Path | None


@dataclass(frozen=True, kw_only=True)
class Launch:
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


@dataclass(kw_only=True)
class Plan:
    """A launch that nothing is known to be wrong with, short of reaching its machines."""

    flow: Flow[Any]
    task: str
    params: FlowParams
    budget: Budget
    performers: dict[str, Performer]
    envs: dict[str, str] = field(default_factory=dict)
    given_params: Any = field(default_factory=dict)
    ref: str = ""
    origin: str = ""

    def started(self, folder: Path, usage: dict[str, Any], *, resumed: bool) -> events.RunStarted:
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
            usage=usage,
            resumed=resumed,
        )


def as_json(value: object) -> Any:
    try:
        return json.loads(to_json(value, fallback=repr, inf_nan_mode="strings"))
    except ValueError:
        return repr(value)


async def make_plan(
    launch: Launch,
    past: Past | None,
    installation: Installation,
    loader: Loader,
    services: RunServices,
) -> Plan:
    check_budget(launch.budget)
    before = past.started if past else None
    ref = launch.ref if launch.ref is not None or before is None else before.flow
    flow = launch.defined_flow or await loader.fetch(ref or "", None)
    loader.hold(flow)
    if launch.rehearsal is not None:
        return _plan_rehearsal(launch, launch.rehearsal, flow)
    given, budget_keys = _given_params(launch.params)
    if before is not None:
        given = before.params | given
    agents = (before.agents if before else {}) | arguments.agents_by_role(flow, launch.agents)
    envs = launch.envs
    if not isinstance(envs, Mapping):
        envs = arguments.named("-e", "ROLE=KIND[@WHERE][/WORKDIR]", arguments.pairs(envs))
    base = launch.budget or (budget_from_json(before.budget) if before else None)
    default = installation.settings.default_budget
    is_model = isinstance(launch.params, BaseModel)
    plan = Plan(
        flow=flow,
        task=_checked_task(launch.task, before),
        params=fit_params(flow, launch.params, flow.title)
        if is_model
        else arguments.read_params(flow, given),
        budget=read_budget(budget_keys, base=base, default=default),
        performers=cast(flow, agents, installation),
        envs={**(before.envs if before else {}), **envs},
        given_params=given,
        ref=str(ref),
        origin=before.origin if before else launch.origin(loader),
    )
    if base is None and all(key.startswith("graceful") for key in budget_keys):
        services.notify(
            f"no budget was given, so this run has the default of {default}: "
            "set one with -p budget.cost=USD"
        )
    return plan


def _plan_rehearsal(launch: Launch, rehearsal: Rehearsal, flow: Flow[Any]) -> Plan:
    check_roles(flow, "agent", rehearsal.agents, flow.agent_roles)
    check_roles(flow, "environment", rehearsal.envs, flow.env_roles)
    left_out = {
        name: rehearsal.default_agent(role)
        for name, role in flow.agent_roles.items()
        if role.required and not role.is_person and name not in rehearsal.agents
    }
    return Plan(
        flow=flow,
        task=launch.task or "",
        params=fit_params(flow, launch.params or {}, flow.title),
        budget=launch.budget or Budget(cost=math.inf),
        performers={**rehearsal.agents, **left_out},
        ref=str(launch.ref),
    )


def _given_params(
    params: BaseModel | Mapping[str, object] | Sequence[str],
) -> tuple[dict[str, Any], dict[str, object]]:
    if isinstance(params, BaseModel):
        return params.model_dump(by_alias=True, exclude_unset=True, round_trip=True), {}
    return (dict(params), {}) if isinstance(params, Mapping) else arguments.split_params(params)


def _checked_task(task: str | None, before: events.RunStarted | None) -> str:
    if before is not None:
        if task is not None and task.strip() != before.task.strip():
            raise InputError(
                f"run {before.run} was started with another task, {before.task[:80]!r}: "
                f"carry that on with `hmz resume {before.run}`, or leave out --resume"
            )
        return before.task
    if not isinstance(task, str) or not task.strip():
        raise InputError("the task is empty: say what the agents should do")
    if len(task.encode(errors="replace")) > limits.TASK_BYTES:
        raise InputError(
            f"the task is over {limits.TASK_BYTES // limits.MIB} MiB: "
            "put it in a file, and name that file in the task"
        )
    return task

"""Filling a flow's roles with fakes, and running it."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hmz.flows import Budget, Flow, InputError
from hmz.plugins import AgentRole, EnvRole, Workspace, events
from hmz.sdk import AgentSpec, Hmz, Settings
from hmz_driver_fake._agents import FakeAgentDriver
from hmz_driver_fake._clis import Imitation, imitation_of
from hmz_driver_fake._envs import ENV_MIXINS, RESOURCES, FakeEnvDriver
from hmz_driver_fake._outworlder import FakeOutworlder
from hmz_driver_fake._replies import Reply


async def run_fake(
    flow: Flow[Any] | str | os.PathLike[str],
    task: str = "",
    *,
    agents: Mapping[str, FakeAgentDriver | FakeOutworlder | Reply] | None = None,
    envs: Mapping[str, FakeEnvDriver] | None = None,
    params: BaseModel | Mapping[str, Any] | None = None,
    budget: Budget | None = None,
    outworlder: FakeOutworlder | Reply = None,
    local: FakeEnvDriver | str | os.PathLike[str] | None = None,
    journal: str | os.PathLike[str] | None = None,
    resume: bool = False,
    observers: Sequence[Callable[[events.Event], object]] = (),
) -> Any:
    """Run a flow on fakes. Return what it returns, or raise what it raises.

    Args:
        flow: A flow, or a ref or path as `-f` takes it.
        task: The flow's task.
        agents: A fake, or just a reply, for each role. Other required roles get a suitable fake.
        envs: A fake for each role. Other required roles get an empty one.
        params: The flow's params model, or a mapping.
        budget: The run's limits, unlimited by default.
        outworlder: The person, who is otherwise away.
        local: The folder that the run starts in. A path is a real one, where commands do run.
        journal: A file for the run's record, which holds its `ctx.state`.
        resume: Start from the state in `journal`, or afresh if it has none yet.
        observers: Functions to call with every event.
    """
    hmz = Hmz(settings=Settings.defaults())
    found = flow if isinstance(flow, Flow) else hmz.flows.load(os.fspath(flow))

    resume = resume and journal is not None and _has_content(Path(journal))

    specs: dict[str, AgentSpec] = {}
    for name, given in (agents or {}).items():
        role = found.agent_roles.get(name)
        if role and role.is_person:
            if isinstance(given, FakeAgentDriver):
                raise InputError(f"{name!r} is the person: give it a FakeOutworlder or a reply")
            if outworlder is not None and outworlder is not given:
                raise InputError(f"a run has one person, but {name!r} was given a second")
            outworlder = given
        elif isinstance(given, FakeOutworlder):
            raise InputError(f"{name!r} is no Outworlder: give it a FakeAgentDriver or a reply")
        else:
            fake = given if isinstance(given, FakeAgentDriver) else _agent_for(role, given)
            specs[name] = _spec_of(fake)
    if outworlder is not None and not isinstance(outworlder, FakeOutworlder):
        outworlder = FakeOutworlder(outworlder)

    envs = envs or {}
    local_roles = [role for role in found.env_roles.values() if role.is_local]
    if local is None:
        given_local = (envs[role.name] for role in local_roles if role.name in envs)
        local = next(given_local, None) or _env_for(local_roles)

    return await hmz.rehearse(
        found,
        task,
        agents=specs,
        envs={name: _workspace(name, env, resume) for name, env in envs.items()},
        local=Path(local)
        if isinstance(local, str | os.PathLike)
        else _workspace("local", local, resume),
        default_agent=lambda role: _spec_of(_agent_for(role)),
        default_env=lambda role: _env_for([role])._workspace,
        params=params,
        budget=budget,
        person=outworlder,
        journal=None if journal is None else Path(journal),
        resume=resume,
        observers=observers,
    )


def _has_content(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def _spec_of(fake: FakeAgentDriver) -> AgentSpec:
    return AgentSpec(fake._spec, model=fake.model, effort=fake.effort, account=fake.provider)


def _workspace(name: str, env: object, resume: bool) -> Workspace:
    if not isinstance(env, FakeEnvDriver):
        raise InputError(f"{name!r} must be given a FakeEnvDriver, not {env!r}")
    env._folders.begin_run(resume=resume)
    return env._workspace


def _agent_for(role: AgentRole | None, reply: Reply = None) -> FakeAgentDriver:
    """Return a fake that can fill `role`. For an unknown role any will do: the run refuses it."""
    if role is None:
        return FakeAgentDriver()
    harness = role.harness or "claude"
    mixins = role.mixins.union((imitation_of(harness) or Imitation()).mixins)
    return FakeAgentDriver(harness, reply=reply, capabilities=mixins)


def _env_for(roles: Collection[EnvRole]) -> FakeEnvDriver:
    machines = [RESOURCES, *(role.needs for role in roles)]
    return FakeEnvDriver(
        capabilities=ENV_MIXINS.union(*(role.mixins for role in roles)),
        **{name: max(vars(one)[name] for one in machines) for name in vars(RESOURCES)},
    )

"""Checking what a flow is given against what it declares, and handing it exactly that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from hmz.engine._agents import AgentGrant
from hmz.engine._engine import AgentSpec
from hmz.engine._envs import EnvGrant
from hmz.engine._outworlder import OutworlderGrant
from hmz.flows import (
    Agent,
    CPUEnvMixin,
    Env,
    GPUEnvMixin,
    HarnessMismatch,
    MemoryEnvMixin,
    MissingRole,
    RequirementError,
)
from hmz.plugins import (
    AgentRole,
    EnvRole,
    Workspace,
    unmet_agent_requirement,
    unmet_env_requirement,
)

if TYPE_CHECKING:
    from hmz.engine._calls import Call

_RESOURCE_MIXINS = frozenset({CPUEnvMixin, MemoryEnvMixin, GPUEnvMixin})


class Grants(NamedTuple):
    agents: dict[str, Agent]
    envs: dict[str, Env]

    def identity(self) -> object:
        """What must be the same for one call to pick up another."""
        agents = {
            role: [
                one.harness,
                one.provider,
                one.model,
                one.effort,
                str(one._permission),
                one._skills,
            ]
            for role, one in self.agents.items()
        }
        envs = {
            role: [one.backend, one.provider, str(one.workdir)] for role, one in self.envs.items()
        }
        return [agents, envs]


async def grant(call: Call, agents: Mapping[str, object], envs: Mapping[str, object]) -> Grants:
    """What the call's flow gets. Roles that it does not declare are left behind."""
    grants = Grants({}, {})
    for name, agent_role in call.flow.agent_roles.items():
        given = agents.get(name)
        if given is not None or agent_role.is_person:
            grants.agents[name] = await _grant_agent(call, agent_role, given)
        elif agent_role.required:
            raise MissingRole(f"{call.label}: {name!r} needs an agent, and was given none")
    for name, env_role in call.flow.env_roles.items():
        given = envs.get(name)
        if given is not None or env_role.is_local:
            grants.envs[name] = await _grant_env(call, env_role, given)
        elif env_role.required:
            raise MissingRole(f"{call.label}: {name!r} needs an environment, and was given none")
    return grants


async def _grant_agent(call: Call, role: AgentRole, given: object) -> Agent:
    held = given._handle if isinstance(given, Agent) else given
    if role.is_person:
        if held is None or isinstance(held, OutworlderGrant):
            return role.cls(OutworlderGrant(call, role.name, held.answerer if held else None))
        raise HarnessMismatch(
            f"{call.label}: {role.name!r} is the person: leave it out, or pass an Outworlder"
        )
    if isinstance(held, AgentGrant):
        performer, mixins, granted = held.performer, held.declared.mixins, held.permission
    elif isinstance(held, AgentSpec):
        performer, mixins, granted = held, frozenset(held.driver.mixins), None
    else:
        raise HarnessMismatch(f"{call.label}: {role.name!r} needs an agent, not {given!r}")
    harness = performer.driver.name
    if error := unmet_agent_requirement(
        call.label, role, harness=harness, mixins=mixins, granted=granted
    ):
        raise error
    if welcome := role.cls._welcomes & mixins:
        role = replace(role, mixins=role.mixins | welcome)
    skills = {name: await call.engine.library.skill(name, call.flow) for name in role.skills}
    return role.cls(AgentGrant(call, role, performer, role.permission, skills))


async def _grant_env(call: Call, role: EnvRole, given: object) -> Env:
    held = given._handle if isinstance(given, Env) else given
    if isinstance(held, EnvGrant):
        workspace, mixins = held.workspace, held.declared.mixins
    elif held is None or isinstance(held, Workspace):
        workspace = held or call.engine.local
        mixins = call.engine.served_by(workspace)
    else:
        raise RequirementError(f"{call.label}: {role.name!r} needs an environment, not {given!r}")
    needs_resources = any(vars(role.needs).values())
    error = unmet_env_requirement(
        call.label,
        role,
        backend=workspace.backend,
        is_local=workspace.is_local,
        # A machine's size is a fact about it, not something that a caller is granted.
        mixins=mixins | (call.engine.served_by(workspace) & _RESOURCE_MIXINS),
        handed_on=isinstance(held, EnvGrant),
        resources=await workspace.machine.resources() if needs_resources else None,
    )
    if error:
        raise error
    return role.cls(EnvGrant(call, role, workspace))

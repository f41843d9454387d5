"""Checking what a flow is given against what it declares, and granting it exactly that."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from hmz.engine._agent_grant import AgentGrant
from hmz.engine._agent_spec import AgentSpec
from hmz.engine._agents import GrantedAgent
from hmz.engine._engine import Engine
from hmz.engine._envs import GrantedEnv
from hmz.engine._fences import may_write
from hmz.engine._hooks import Hooks
from hmz.engine._outworlder import GrantedOutworlder
from hmz.engine._scope import CallScope
from hmz.flows import (
    Agent,
    CPUEnvMixin,
    Env,
    Flow,
    GitEnvMixin,
    GitRepoEnvMixin,
    GPUEnvMixin,
    HarnessMismatch,
    ImageEnvMixin,
    MemoryEnvMixin,
    MissingRole,
    PermissionTooNarrow,
    RequirementError,
    ShellEnvMixin,
)
from hmz.plugins import (
    AgentRole,
    EnvRole,
    Workspace,
    unmet_agent_requirement,
    unmet_env_requirement,
)

_RESOURCE_MIXINS = frozenset({CPUEnvMixin, MemoryEnvMixin, GPUEnvMixin, ImageEnvMixin})


class Grants(NamedTuple):
    """A flow's `agents` and `envs` arguments."""

    agents: dict[str, Agent]
    envs: dict[str, Env]

    def identity(self) -> object:
        """Return what must match for a resumed call to get its state. Stored keys depend on it."""
        agents = {
            role: [
                agent.harness,
                agent.provider,
                agent.model,
                agent.effort,
                str(agent._permission),
                agent._skills,
            ]
            for role, agent in self.agents.items()
        }
        envs = {
            role: [env.backend, env.provider, str(env.workdir)] for role, env in self.envs.items()
        }
        return [agents, envs]


class Granter:
    """Builds the agents and environments of one flow call."""

    def __init__(
        self,
        engine: Engine,
        scope: CallScope,
        flow: Flow[Any],
        new_hooks: Callable[[Hooks | None], Hooks],
    ) -> None:
        self._engine = engine
        self._scope = scope
        self._label = scope.label
        self._flow = flow
        self._new_hooks = new_hooks

    async def grant(self, agents: Mapping[str, object], envs: Mapping[str, object]) -> Grants:
        """Fill each role that the flow declares, and ignore the other arguments.

        Raises:
            RequirementError: A required role is missing, or was given less than it declares.
        """
        grants = Grants({}, {})
        for name, agent_role in self._flow.agent_roles.items():
            given = agents.get(name)
            if agent_role.is_person:
                grants.agents[name] = self._grant_person(agent_role, given)
            elif given is not None:
                grants.agents[name] = await self._grant_agent(agent_role, given)
            elif agent_role.required:
                raise MissingRole(f"{self._label}: {name!r} needs an agent, and was given none")
        for name, env_role in self._flow.env_roles.items():
            given = envs.get(name)
            if given is not None or env_role.is_local:
                grants.envs[name] = await self._grant_env(env_role, given)
            elif env_role.required:
                raise MissingRole(
                    f"{self._label}: {name!r} needs an environment, and was given none"
                )
        return grants

    def new_outworlder(self) -> GrantedOutworlder:
        """Return an outworlder that a hook of this call will answer for."""
        return self._outworlder("outworlder", self._new_hooks(None), owns_hooks=True)

    def _outworlder(self, role: str, hooks: Hooks | None, *, owns_hooks: bool) -> GrantedOutworlder:
        person, reporter = self._engine.person, self._engine.reporter
        return GrantedOutworlder(role, self._scope, person, reporter, hooks, owns_hooks=owns_hooks)

    def _grant_person(self, role: AgentRole, given: object) -> Agent:
        source = given._handle if isinstance(given, Agent) else given
        if source is not None and not isinstance(source, GrantedOutworlder):
            raise HarnessMismatch(
                f"{self._label}: {role.name!r} is the person: leave it out, or pass an Outworlder"
            )
        hooks = source.hooks if source else None
        return role.cls(self._outworlder(role.name, hooks, owns_hooks=False))

    async def _grant_agent(self, role: AgentRole, given: object) -> Agent:
        source = given._handle if isinstance(given, Agent) else given
        caller = source.grant if isinstance(source, GrantedAgent) else None
        if caller is not None:
            spec, mixins, granted = caller.spec, caller.role.mixins, caller.permission
        elif isinstance(source, AgentSpec):
            spec, mixins, granted = source, frozenset(source.driver.mixins), None
        else:
            raise HarnessMismatch(f"{self._label}: {role.name!r} needs an agent, not {given!r}")
        if error := unmet_agent_requirement(
            self._label,
            role,
            harness=spec.driver.name,
            mixins=mixins,
            granted=granted,
            takes_instructions=spec.driver.instructions,
        ):
            raise error
        for path in role.writable:
            if caller and not may_write(caller, self._engine.config, path):
                raise PermissionTooNarrow(
                    f"{self._label}: {role.name!r} needs to write {path}, but the agent given may "
                    f"not: add it to the _writable of {caller.role.name!r}"
                )
        if caller and (host := caller.missing_host(role)):
            raise PermissionTooNarrow(
                f"{self._label}: {role.name!r} needs to reach {host}, but the agent given may "
                f"not: add it to the _hosts of {caller.role.name!r}"
            )
        if optional := role.optional_mixins & mixins:
            role = replace(role, mixins=role.mixins | optional)
        resolver = self._engine.resolver
        skills = {name: await resolver.skill(name, self._flow) for name in role.skills}
        hooks = self._new_hooks(caller.hooks if caller else None)
        hosts = caller.hosts_for(role) if caller else role.hosts
        grant = AgentGrant(role, spec, role.permission, skills, hooks, hosts)
        return role.cls(GrantedAgent(grant, self._scope, self._engine))

    async def _grant_env(self, role: EnvRole, given: object) -> Env:
        extensions = self._engine.extensions
        source = given._handle if isinstance(given, Env) else given
        if isinstance(source, GrantedEnv):
            workspace, mixins = source.workspace, source.declared.mixins
            # Such a caller can run git anyway, and may predate the mixin that its callee uses.
            if {ShellEnvMixin, GitEnvMixin} <= mixins:
                mixins |= extensions.supported_mixins(workspace) & {GitRepoEnvMixin}
        elif source is None or isinstance(source, Workspace):
            workspace = source or self._engine.local
            mixins = extensions.supported_mixins(workspace)
        else:
            raise RequirementError(
                f"{self._label}: {role.name!r} needs an environment, not {given!r}"
            )
        needs_resources = any(vars(role.needs).values())
        if error := unmet_env_requirement(
            self._label,
            role,
            backend=workspace.backend,
            is_local=workspace.is_local,
            # A machine's size is a fact about it, so the caller need not have declared it.
            mixins=mixins | (extensions.supported_mixins(workspace) & _RESOURCE_MIXINS),
            handed_on=isinstance(source, GrantedEnv),
            resources=await workspace.machine.resources() if needs_resources else None,
        ):
            raise error
        return role.cls(GrantedEnv(role, workspace, self._scope, extensions, self._engine.commands))

"""Everything that differs between a real run and a run on fakes."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from hmz.config import Settings
from hmz.engine import AgentSpec, EngineConfig
from hmz.flows import Flow
from hmz.plugins import (
    AgentRole,
    EnvExtensionSpec,
    EnvRole,
    RunCli,
    RunObserverSpec,
    Services,
    SessionHookSpec,
    Workspace,
)
from hmz.runs._capacity import spare_memory, spare_open_files
from hmz.runs._event_bus import Observer
from hmz.runs._installation import Installation
from hmz.runs._local_workspace import RealFolder
from hmz.runs._open_envs import EnvironmentSet
from hmz.runs._record_stores import HistoryStore, JournalStore, RecordStore
from hmz.runs._resolve_agents import check_role_names, resolve_agents, unusable_settings


class Environments(Protocol):
    async def open(
        self, time_limit: timedelta | None, clis: tuple[RunCli, ...]
    ) -> tuple[Workspace, dict[str, Workspace]]:
        """Return the run's folder, and the workspace for each role that was given one."""

    async def aclose(self, *, finished: bool) -> None: ...


@dataclass(frozen=True, kw_only=True)
class RunDependencies:
    """What an `Execution` runs on."""

    records: RecordStore
    resolve_agents: Callable[[Flow[Any], Mapping[str, str]], dict[str, AgentSpec]]
    """Takes the flow and its `-a` arguments by role."""
    resolve_envs: Callable[[Flow[Any], Mapping[str, str], Services], Environments]
    """Takes the flow and its `-e` arguments by role, and checks them without opening any."""
    engine_config: Callable[[Settings], EngineConfig]
    """Takes the settings of the run's folder, with the run's options over them."""
    extensions: Collection[EnvExtensionSpec] = ()
    session_hooks: Collection[SessionHookSpec] = ()
    observers: Mapping[Observer, str] = field(default_factory=dict)
    """Each with its name in messages."""
    run_observers: Collection[RunObserverSpec] = ()
    accounts: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    """The variables to redact."""
    warnings: Collection[str] = ()
    requires_task: bool = True
    records_arguments: bool = True
    """Whether the settings add to the arguments, and a resumed run keeps them and its usage."""
    captures_prints: bool = True


def installed_dependencies(installation: Installation) -> RunDependencies:
    """Use the installed plugins, the user's settings and the user's history."""
    plugins = installation.plugins
    return RunDependencies(
        records=HistoryStore(installation),
        resolve_agents=partial(resolve_agents, installation),
        resolve_envs=partial(EnvironmentSet, plugins),
        engine_config=_engine_config,
        extensions=plugins.env_extensions.values(),
        session_hooks=plugins.session_hooks.values(),
        observers={observe: f"the plugin {plugin.name}" for plugin, observe in plugins.observers},
        run_observers=plugins.run_observers.values(),
        accounts=installation.user_settings.accounts,
        warnings=list(unusable_settings(installation)),
    )


def _engine_config(settings: Settings) -> EngineConfig:
    return EngineConfig(
        retry_waits=settings.retry_waits,
        silence=settings.silence,
        unwind=settings.unwind,
        writable=settings.writable,
        is_fenced=settings.fence,
        deny=settings.deny,
        max_turns=settings.max_turns,
        open_files=spare_open_files(),
        memory=spare_memory(),
    )


@dataclass(frozen=True, kw_only=True)
class ReadyMade:
    """Agents and workspaces that the caller built, with defaults for the roles it left out."""

    agents: Mapping[str, AgentSpec]
    envs: Mapping[str, Workspace]
    local: Workspace | Path
    default_agent: Callable[[AgentRole], AgentSpec]
    default_env: Callable[[EnvRole], Workspace]


def ready_made_dependencies(
    given: ReadyMade, journal: Path | None, installation: Installation
) -> RunDependencies:
    """Use only what the caller gave: no retries, no history, and no plugins but a real folder's."""

    def agents(flow: Flow[Any], _: Mapping[str, str]) -> dict[str, AgentSpec]:
        check_role_names(flow, "agent", given.agents, flow.agent_roles)
        defaults = {
            name: given.default_agent(role)
            for name, role in flow.agent_roles.items()
            if role.required and not role.is_person and name not in given.agents
        }
        return {**given.agents, **defaults}

    def envs(flow: Flow[Any], _: Mapping[str, str], services: Services) -> Environments:
        check_role_names(flow, "environment", given.envs, flow.env_roles)
        defaults = {
            name: given.default_env(role)
            for name, role in flow.env_roles.items()
            if role.required and not role.is_local and name not in given.envs
        }
        if isinstance(given.local, Path):
            return RealFolder(
                installation.plugins, services, given.local, {**given.envs, **defaults}
            )
        return _OpenWorkspaces(given.local, {**given.envs, **defaults})

    return RunDependencies(
        records=JournalStore(journal),
        resolve_agents=agents,
        resolve_envs=envs,
        engine_config=lambda _: EngineConfig(enforces_hosts=False),
        extensions=installation.plugins.env_extensions.values()
        if isinstance(given.local, Path)
        else (),
        requires_task=False,
        records_arguments=False,
        captures_prints=False,
    )


@dataclass(frozen=True)
class _OpenWorkspaces:
    local: Workspace
    by_role: dict[str, Workspace]

    async def open(
        self, time_limit: timedelta | None, clis: tuple[RunCli, ...]
    ) -> tuple[Workspace, dict[str, Workspace]]:
        return self.local, self.by_role

    async def aclose(self, *, finished: bool) -> None:
        """Leave them open, for the caller to inspect."""

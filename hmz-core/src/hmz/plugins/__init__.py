"""What a plugin's author imports: the hooks, the contracts behind them, and shared helpers."""

from typing import TYPE_CHECKING

from hmz.flows._on_demand import on_demand
from hmz.flows._roles import AgentRole, EnvRole, Resources
from hmz.plugins import events, hints, limits
from hmz.plugins._drivers import (
    Answer,
    Conversation,
    Driver,
    Json,
    Prompt,
    SessionSetup,
    Spend,
    TurnListener,
    failure_for_status,
)
from hmz.plugins._environments import (
    MACHINE_MIXINS,
    EnvExtension,
    EnvKind,
    EnvRequest,
    EnvUse,
    Workspace,
)
from hmz.plugins._failures import failure_to_start, one_line
from hmz.plugins._machines import RUN_MARK, Completed, Fence, Machine, Process, mark_process
from hmz.plugins._people import Person, Question
from hmz.plugins._requirements import agent_shortfall, env_shortfall
from hmz.plugins._services import Folders, Level, PluginSettings, Services
from hmz.plugins._skills import Skill, SkillFile, place_skills
from hmz.plugins._sources import FlowSource, Place
from hmz.plugins._specs import (
    CommandSpec,
    DriverSpec,
    EnvExtensionSpec,
    EnvKindSpec,
    FlowSourceSpec,
    implementation_of,
)
from hmz.plugins._tasks import finish
from hmz.plugins._text import inert, near_match, suggest, without_credentials

if TYPE_CHECKING:
    from hmz.plugins._discovery import Plugin, Plugins
    from hmz.plugins._hookspecs import hookimpl
    from hmz.plugins._json_lines import JsonLines
    from hmz.plugins._json_rpc import JsonRpc, RpcError
    from hmz.plugins._marks import end_marked
    from hmz.plugins._servers import ServerPool, SharedServer

__all__ = [
    "MACHINE_MIXINS",
    "RUN_MARK",
    "AgentRole",
    "Answer",
    "CommandSpec",
    "Completed",
    "Conversation",
    "Driver",
    "DriverSpec",
    "EnvExtension",
    "EnvExtensionSpec",
    "EnvKind",
    "EnvKindSpec",
    "EnvRequest",
    "EnvRole",
    "EnvUse",
    "Fence",
    "FlowSource",
    "FlowSourceSpec",
    "Folders",
    "Json",
    "JsonLines",
    "JsonRpc",
    "Level",
    "Machine",
    "Person",
    "Place",
    "Plugin",
    "PluginSettings",
    "Plugins",
    "Process",
    "Prompt",
    "Question",
    "Resources",
    "RpcError",
    "ServerPool",
    "Services",
    "SessionSetup",
    "SharedServer",
    "Skill",
    "SkillFile",
    "Spend",
    "TurnListener",
    "Workspace",
    "agent_shortfall",
    "end_marked",
    "env_shortfall",
    "events",
    "failure_for_status",
    "failure_to_start",
    "finish",
    "hints",
    "hookimpl",
    "implementation_of",
    "inert",
    "limits",
    "mark_process",
    "near_match",
    "one_line",
    "place_skills",
    "suggest",
    "without_credentials",
]

if not TYPE_CHECKING:
    __getattr__ = on_demand(
        __name__,
        __all__,
        "_hookspecs",
        "_discovery",
        "_json_lines",
        "_json_rpc",
        "_marks",
        "_servers",
    )

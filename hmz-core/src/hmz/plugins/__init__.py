"""What a plugin's author imports: the hooks, the contracts behind them, and shared helpers."""

import sys

from hmz._utils.tasks import run_shielded
from hmz._utils.text import near_match, strip_control_codes, suggest, without_credentials
from hmz.flows._hosts import Host
from hmz.flows._roles import AgentRole, EnvRole, Resources
from hmz.flows._tools import TOOL_SERVER
from hmz.plugins import events, limits
from hmz.plugins._driver_kit.failures import (
    failure_for_images,
    failure_for_mcp_server,
    failure_for_plan,
    failure_for_status,
    failure_to_start,
    one_line,
    suppress_and_log,
)
from hmz.plugins._driver_kit.fetch_router import FetchRouter, RouteProbe
from hmz.plugins._driver_kit.files import place_file
from hmz.plugins._driver_kit.first_reading import FirstReading
from hmz.plugins._driver_kit.json_lines import JsonLines
from hmz.plugins._driver_kit.json_rpc import JsonRpc, RpcError
from hmz.plugins._driver_kit.keychains import keychain_folders
from hmz.plugins._driver_kit.marked_processes import end_marked
from hmz.plugins._driver_kit.mcp_server import serve_mcp
from hmz.plugins._driver_kit.messages import Cost, TokenCount, UnreadableMessage, WireMessage
from hmz.plugins._driver_kit.proxies import no_proxy_for_loopback
from hmz.plugins._driver_kit.schemas import inline_root_ref, reduce_schema, strict_schema
from hmz.plugins._driver_kit.server_pool import ServerPool, SharedServer
from hmz.plugins._driver_kit.setup_warnings import SetupWarnings
from hmz.plugins._driver_kit.turn_calls import TurnCalls
from hmz.plugins._driver_kit.turn_status import TURN_STOPPED, TurnStatus
from hmz.plugins._driver_kit.usage import RunningTotals, UsageReporter
from hmz.plugins._driver_kit.waiting import Waiter
from hmz.plugins._drivers import (
    Answer,
    Conversation,
    Driver,
    Image,
    Json,
    Prompt,
    SessionSetup,
    Spend,
    TurnListener,
)
from hmz.plugins._environments import (
    MACHINE_MIXINS,
    EnvExtension,
    EnvKind,
    EnvRequest,
    EnvUse,
    Workspace,
)
from hmz.plugins._hookspecs import hookimpl
from hmz.plugins._host import hints
from hmz.plugins._host.discovery import Plugin, Plugins
from hmz.plugins._host.requirements import unmet_agent_requirement, unmet_env_requirement
from hmz.plugins._kept_work import KeptWork, forget_work, keep_work
from hmz.plugins._logins import PROVIDER_VARIABLES, CliFolder, CliLogin, RunCli
from hmz.plugins._machines import (
    FENCE_VARIABLES,
    RUN_MARK,
    SUPERVISOR_TITLE,
    Fence,
    Forward,
    ForwardedPort,
    Machine,
    is_process_marked,
    mark_process,
)
from hmz.plugins._meters import Admission, Meter, ReplyEnding, RequestBounds
from hmz.plugins._observers import RunObserver
from hmz.plugins._people import Person, Question
from hmz.plugins._processes import Completed, Process, communicate
from hmz.plugins._providers import ModelEndpoint, Provider
from hmz.plugins._services import Folders, Level, PluginSettings, Services, WorktreeSettings
from hmz.plugins._session_hooks import PlannedSession, SessionHook, SessionOpening
from hmz.plugins._skills import Skill, SkillFile, place_skills
from hmz.plugins._sources import CatalogEntry, FlowCatalog, FlowSource, Place
from hmz.plugins._specs import (
    CliSetup,
    CommandSpec,
    DriverSpec,
    EnvExtensionSpec,
    EnvKindSpec,
    FlowSourceSpec,
    NeededProgram,
    ProbeResult,
    ProbeSpec,
    RunObserverSpec,
    SessionHookSpec,
    implementation_of,
)
from hmz.plugins._tool_results import ToolResult

agent_shortfall = unmet_agent_requirement
"""An earlier name for `unmet_agent_requirement`."""
env_shortfall = unmet_env_requirement
"""An earlier name for `unmet_env_requirement`."""
finish = run_shielded
"""An earlier name for `run_shielded`."""
inert = strip_control_codes
"""An earlier name for `strip_control_codes`."""
# `import hmz.plugins.hints` was released too.
sys.modules[f"{__name__}.hints"] = hints

__all__ = [
    "FENCE_VARIABLES",
    "MACHINE_MIXINS",
    "PROVIDER_VARIABLES",
    "RUN_MARK",
    "SUPERVISOR_TITLE",
    "TOOL_SERVER",
    "TURN_STOPPED",
    "Admission",
    "AgentRole",
    "Answer",
    "CatalogEntry",
    "CliFolder",
    "CliLogin",
    "CliSetup",
    "CommandSpec",
    "Completed",
    "Conversation",
    "Cost",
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
    "FetchRouter",
    "FirstReading",
    "FlowCatalog",
    "FlowSource",
    "FlowSourceSpec",
    "Folders",
    "Forward",
    "ForwardedPort",
    "Host",
    "Image",
    "Json",
    "JsonLines",
    "JsonRpc",
    "KeptWork",
    "Level",
    "Machine",
    "Meter",
    "ModelEndpoint",
    "NeededProgram",
    "Person",
    "Place",
    "PlannedSession",
    "Plugin",
    "PluginSettings",
    "Plugins",
    "ProbeResult",
    "ProbeSpec",
    "Process",
    "Prompt",
    "Provider",
    "Question",
    "ReplyEnding",
    "RequestBounds",
    "Resources",
    "RouteProbe",
    "RpcError",
    "RunCli",
    "RunObserver",
    "RunObserverSpec",
    "RunningTotals",
    "ServerPool",
    "Services",
    "SessionHook",
    "SessionHookSpec",
    "SessionOpening",
    "SessionSetup",
    "SetupWarnings",
    "SharedServer",
    "Skill",
    "SkillFile",
    "Spend",
    "TokenCount",
    "ToolResult",
    "TurnCalls",
    "TurnListener",
    "TurnStatus",
    "UnreadableMessage",
    "UsageReporter",
    "Waiter",
    "WireMessage",
    "Workspace",
    "WorktreeSettings",
    "agent_shortfall",
    "communicate",
    "end_marked",
    "env_shortfall",
    "events",
    "failure_for_images",
    "failure_for_mcp_server",
    "failure_for_plan",
    "failure_for_status",
    "failure_to_start",
    "finish",
    "forget_work",
    "hints",
    "hookimpl",
    "implementation_of",
    "inert",
    "inline_root_ref",
    "is_process_marked",
    "keep_work",
    "keychain_folders",
    "limits",
    "mark_process",
    "near_match",
    "no_proxy_for_loopback",
    "one_line",
    "place_file",
    "place_skills",
    "reduce_schema",
    "run_shielded",
    "serve_mcp",
    "strict_schema",
    "strip_control_codes",
    "suggest",
    "suppress_and_log",
    "unmet_agent_requirement",
    "unmet_env_requirement",
    "without_credentials",
]

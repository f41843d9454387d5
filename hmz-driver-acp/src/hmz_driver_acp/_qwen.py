"""The Qwen Code profile."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from hmz.flows import PermissionKind
from hmz.flows.errors import UnsupportedOperation
from hmz.plugins import (
    FetchRouter,
    Json,
    Machine,
    RouteProbe,
    Services,
    SessionSetup,
    place_file,
    place_skills,
)
from hmz_driver_acp._driver import AcpDriver
from hmz_driver_acp._files import place_module, state_folder
from hmz_driver_acp._profile import Launch, Profile
from hmz_driver_acp._qwen_images import ImageCheck
from hmz_driver_acp._qwen_mcp import mcp_settings, require_servers
from hmz_driver_acp._qwen_settings import read_settings

_ROUTER = "qwen_router.mjs"
# Each would wait for a person.
_INTERACTIVE_TOOLS = ("ask_user_question", "enter_plan_mode", "exit_plan_mode")
_WEB_TOOLS = ("web_fetch", "web_search")
_WORKTREE_TOOLS = ("enter_worktree", "exit_worktree")
# Matched as text, because Qwen's settings may have comments.
_SANDBOX_SETTING = re.compile(
    rb'^(?:(?!//).)*"sandbox"\s*:\s*(true|"(?!0"|false"|"))', re.MULTILINE
)
# A subagent in the background cannot ask permission, and would outlive its turn.
_CHECK_SUBAGENT = """\
case $(cat) in
  *'"isolation":"worktree"'* | *'"working_dir":"'[!\\"]*)
    echo 'Subagents must work in the current folder here: pass no isolation or working_dir.' >&2
    exit 2 ;;
  *'"subagent_type":"fork"'*) ;;
  *'"run_in_background":false'*) exit 0 ;;
esac
echo 'Subagents cannot run in the background here: pass run_in_background: false, and no fork.' >&2
exit 2
"""
_SETTINGS: Json = {
    # These make model requests after a turn has ended.
    "memory": dict.fromkeys(
        ("enableManagedAutoMemory", "enableManagedAutoDream", "enableAutoSkill"), False
    ),
    "ui": {"enableFollowupSuggestions": False},
    # `ask` overrides the user's `allow`, and covers the commands that Qwen thinks harmless.
    "permissions": {"ask": ["Bash", "Edit", "Read", "monitor", "notebook_edit", "web_fetch"]},
    "hooks": {
        "PreToolUse": [
            {"matcher": "^agent$", "hooks": [{"type": "command", "command": _CHECK_SUBAGENT}]}
        ]
    },
}


class QwenDriver(AcpDriver):
    def __init__(self, services: Services) -> None:
        router = FetchRouter(_probe)
        profile = Profile(
            name="qwen",
            prepare=partial(_prepare_routed, router),
            find_provider=router.find_provider,
            options={"mode": "default"},
            model_name_pattern=r"(?:\$runtime\|[^|]*\|)?(.*?)(?:\([^()]*\))?",
            supports_offline=True,
            reports_failures=True,
            reports_usage=True,
            usage_scope=None,
            totals_method="qwen/status/session/stats",
            failed_servers_pattern=r"MCP server\(s\) failed to start: (.*?)\. Continuing",
            blocked_prompt_prefix="✗ **UserPromptSubmit blocked**: ",
            sends_mcp_servers=False,
            require_servers=require_servers,
            require_images=ImageCheck(services).require_images,
        )
        super().__init__(services, profile)


async def _probe(setup: SessionSetup, machine: Machine) -> RouteProbe:
    launch = await _prepare(setup, machine)
    variables = {**machine.variables, **setup.variables}
    if not setup.fence.restricts(machine) and await _sandbox_setting(setup, machine, variables):
        raise UnsupportedOperation("it runs in its own sandbox: set QWEN_SANDBOX=false")
    added = await _load_router(setup, machine)
    return RouteProbe(
        argv=launch.argv, variables={**launch.variables, **added}, writable=launch.writable
    )


async def _prepare_routed(router: FetchRouter, setup: SessionSetup, machine: Machine) -> Launch:
    launch = await _prepare(setup, machine)
    if setup.endpoint is None:
        return launch
    added = await router.variables(setup, machine) | await _load_router(setup, machine)
    return replace(launch, variables={**launch.variables, **added})


async def _load_router(setup: SessionSetup, machine: Machine) -> dict[str, str]:
    """Return the variables that load the router into the process that makes the requests."""
    option = f"--import={await place_module(machine, _ROUTER)}"
    given = {**machine.variables, **setup.variables}.get("NODE_OPTIONS", "")
    return {
        "NODE_OPTIONS": f"{given} {option}".strip(),
        "QWEN_CODE_NO_RELAUNCH": "true",
        "QWEN_SANDBOX": "false",
    }


async def _prepare(setup: SessionSetup, machine: Machine) -> Launch:
    offline = setup.fence.permission.online is PermissionKind.NONE
    disabled = _INTERACTIVE_TOOLS + _WORKTREE_TOOLS + (_WEB_TOOLS if offline else ())
    settings = _SETTINGS | {"tools": {"disabled": disabled}}
    if setup.skills:
        settings["skills"] = {"directories": [await place_skills(machine, setup.skills)]}
    mcp_servers, mcp_variables = mcp_settings(setup.mcp_servers)
    if mcp_servers:
        settings["mcpServers"] = mcp_servers
        mcp_variables["QWEN_CODE_MCP_TOOL_IDLE_TIMEOUT_MS"] = "0"
    defaults = await place_file(machine, "qwen.json", json.dumps(settings).encode())
    variables = {**machine.variables, **setup.variables}
    folders = [state_folder(setup, machine, "QWEN_HOME", "~/.qwen")]
    if runtime := variables.get("QWEN_RUNTIME_DIR"):
        folders.append(state_folder(setup, machine, "QWEN_RUNTIME_DIR", runtime))
    options = {"model": setup.model, "append-system-prompt": setup.instructions}
    is_fenced = setup.fence.restricts(machine)
    return Launch(
        argv=("qwen", "--acp", *(f"--{name}={value}" for name, value in options.items() if value)),
        overridden_sandbox=await _sandbox_setting(setup, machine, variables) if is_fenced else None,
        variables={
            # The lowest-priority settings file, so an administrator's settings still apply.
            "QWEN_CODE_SYSTEM_DEFAULTS_PATH": defaults,
            "QWEN_CODE_DISABLE_CRON": "1",
            "QWEN_CODE_EMIT_TOOL_USE_SUMMARIES": "0",
            "QWEN_DISABLE_AUTO_TITLE": "1",
            **mcp_variables,
            **({"QWEN_SANDBOX": "false"} if is_fenced else {}),
        },
        writable=folders,
    )


async def _sandbox_setting(
    setup: SessionSetup, machine: Machine, variables: Mapping[str, str]
) -> str | None:
    """Return the name of the setting with which the user asks for Qwen's sandbox, if any."""
    if value := variables.get("QWEN_SANDBOX", "").strip().lower():
        return None if value in ("0", "false") else "QWEN_SANDBOX"
    files = await read_settings(setup, machine)
    return "tools.sandbox" if any(map(_SANDBOX_SETTING.search, files)) else None

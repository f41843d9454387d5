"""The Gemini CLI profile. Its ACP omits tool arguments and most spend: the bridge adds them."""

import json
import re
from contextlib import suppress
from typing import Any

from hmz.flows import PermissionKind
from hmz.flows.errors import EnvFileNotFound, EnvPermissionDenied
from hmz.plugins import (
    Driver,
    Json,
    Machine,
    Services,
    SessionSetup,
    limits,
    place_file,
    place_skills,
)
from hmz_driver_acp._cli import Cli
from hmz_driver_acp._driver import AcpDriver
from hmz_driver_acp._files import place_module, state_folder
from hmz_driver_acp._profile import Launch, Profile
from hmz_driver_acp._turn import permission_outcome

_BRIDGE = "gemini_bridge.mjs"
# Each would wait for a person.
_INTERACTIVE_TOOLS = ("ask_user", "enter_plan_mode", "exit_plan_mode")
_WEB_TOOLS = ("google_web_search", "web_fetch")
# Matched as text, because Gemini's settings may have comments.
_SANDBOX_SETTING = re.compile(rb'^(?:(?!//).)*"sandbox"\s*:\s*(true|\{|"(?!0"|false"|"))', re.M)


class GeminiCli(Cli):
    """Takes tool calls from the bridge, and leaves out those of Gemini's own ACP."""

    command_prefixes = ("/", "$")

    def cancel(self) -> None:
        self.rpc.notify("session/cancel", {"sessionId": self.session})

    def _on_notification(self, method: str, params: Json) -> None:
        turn = self._live_turn
        match method, params.get("update"):
            case "_hmz/tool", _:
                method = "session/update"
            case _, {"sessionUpdate": "tool_call" | "tool_call_update"}:
                if turn:
                    turn.end_message()
                return
            case _, {"sessionUpdate": "agent_thought_chunk", "_meta": {"retry": True}}:
                method = "_hmz/restarted"
            case _, {"sessionUpdate": "agent_thought_chunk", "content": {"text": str(text)}}:
                if text.startswith("[Retry "):
                    method, params = "_hmz/retrying", {"message": text}
        super()._on_notification(method, params)

    async def _on_request(self, method: str, params: Json) -> Any:
        if method == "session/request_permission" and self._live_turn:
            # The bridge asks next, with the call's arguments.
            return permission_outcome(params, allow=True)
        return await super()._on_request(method, params)


def driver(services: Services) -> Driver:
    profile = Profile(
        name="gemini",
        prepare=_prepare,
        supports_offline=True,
        has_bridge=True,
        usage_scope=None,
    )
    return AcpDriver(services, profile, GeminiCli)


async def _prepare(setup: SessionSetup, machine: Machine) -> Launch:
    variables = {**machine.variables, **setup.variables}
    offline = setup.fence.permission.online is PermissionKind.NONE
    is_fenced = setup.fence.restricts(machine)
    bridge = f"--import={await place_module(machine, _BRIDGE)}"
    options = {
        "disabled": _INTERACTIVE_TOOLS + (_WEB_TOOLS if offline else ()),
        "skills": await place_skills(machine, setup.skills) if setup.skills else None,
        "instructions": setup.instructions,
        "servers": list(setup.mcp_servers),
        "mcpTimeout": limits.MCP_CALL_SECONDS * 1000,
        "bridgeOption": bridge,
    }
    home = f"{state_folder(setup, machine, 'GEMINI_CLI_HOME', '~')}/.gemini"
    model = [f"--model={setup.model}"] if setup.model else []
    return Launch(
        # In any other mode, its subagents are denied. Deny rules hold in this one too.
        argv=("gemini", "--acp", "--approval-mode=yolo", *model),
        variables={
            "NODE_OPTIONS": f"{variables.get('NODE_OPTIONS', '')} {bridge}".strip(),
            "HMZ_GEMINI": await place_file(machine, "gemini.json", json.dumps(options).encode()),
            "GEMINI_CLI_NO_RELAUNCH": "true",
            # In an untrusted folder it starts no MCP server, and waits for a person.
            "GEMINI_CLI_TRUST_WORKSPACE": variables.get("GEMINI_CLI_TRUST_WORKSPACE", "true"),
            **({"GEMINI_SANDBOX": "false"} if is_fenced else {}),
        },
        writable=[home],
        overridden_sandbox=await _sandbox_setting(setup, machine, home) if is_fenced else None,
    )


async def _sandbox_setting(setup: SessionSetup, machine: Machine, home: str) -> str | None:
    """Return the name of the setting with which the user asks for Gemini's sandbox, if any."""
    if value := {**machine.variables, **setup.variables}.get("GEMINI_SANDBOX", "").strip():
        return None if value.lower() in ("0", "false") else "GEMINI_SANDBOX"
    for folder in (f"{setup.workdir}/.gemini", home):
        with suppress(EnvFileNotFound, EnvPermissionDenied):
            if _SANDBOX_SETTING.search(await machine.read(f"{folder}/settings.json")):
                return "tools.sandbox"
    return None

"""A thread's settings. They are sent each time it loads, and never written to the user's files."""

from collections.abc import Set
from dataclasses import dataclass

from hmz.flows import HookKind, McpServer, PermissionKind
from hmz.plugins import Json, SessionSetup, limits
from hmz_driver_codex._hook_relay import AFTER_RESPONSE, BEFORE_TOOL
from hmz_driver_codex._routing import ROUTED
from hmz_driver_codex._server import Server
from hmz_driver_codex._usage import billed_name

HOOKS_ENABLED_AT_LOAD = (HookKind.PRE_TOOL_USE, HookKind.ASK_USER)

# Both would let the user's profile replace the PATH and VIRTUAL_ENV that Codex was started with.
_PLAIN_SHELL = {"allow_login_shell": False, "features.shell_snapshot": False}
# The engine does the retrying. Codex's built-in providers do not accept these settings.
_RETRIES = {"request_max_retries": 0, "stream_max_retries": 1}


@dataclass(frozen=True)
class UserConfig:
    """The user's effective Codex settings in the server's workdir."""

    server: Server
    values: Json

    @classmethod
    async def read(cls, server: Server) -> "UserConfig":
        reply = await server.call("config/read", cwd=server.launcher.fence.workdir)
        return cls(server, reply["config"])

    @property
    def missing_key(self) -> str | None:
        """The variable that should hold the provider's key, if it is not set."""
        name = self._custom_provider.get("env_key")
        return None if name is None or self.server.launcher.variables.get(name) else name

    @property
    def keeps_sandbox(self) -> bool:
        """Whether the user's own sandbox confines the commands, because no fence does."""
        launcher = self.server.launcher
        return self._sandbox_setting is not None and not launcher.fence.restricts(launcher.machine)

    def hooks_to_enable(self, wanted: Set[HookKind]) -> Set[HookKind]:
        """In its own sandbox Codex asks no permission, so only its tool hook shows each call."""
        return {*wanted, HookKind.PRE_TOOL_USE} if self.keeps_sandbox else wanted

    async def billed_model(self, chosen: str | None) -> str | None:
        """Return the name that `chosen`, or else the default model, will be priced under."""
        model, tier = chosen or self.values.get("model"), self.values.get("service_tier")
        if model and not tier:
            return str(model)
        tier = "priority" if tier == "fast" else tier
        for one in (await self.server.call("model/list", includeHidden=True))["data"]:
            if one["model"] == model if model else one["isDefault"]:
                # Codex leaves out a tier that the model does not offer, other than flex.
                offered = ["flex", *(offer["id"] for offer in one.get("serviceTiers") or ())]
                return billed_name(one["model"], tier if tier in offered else None)
        return model or None

    async def thread_settings(
        self, setup: SessionSetup, hooks: Set[HookKind], routed: Json | None
    ) -> Json:
        """Return a thread's settings. `routed` is a provider to use in place of the user's."""
        relay = await self.server.hook_relay()
        config: Json = {"features.goals": True, **_PLAIN_SHELL}
        if setup.effort:
            config["model_reasoning_effort"] = setup.effort
        if setup.skills:
            # With only a skill's name, the model could not tell when to use it.
            config["features.omit_skill_descriptions"] = False
        if setup.fence.permission.online is PermissionKind.NONE:
            config["web_search"] = "disabled"
        if HookKind.ASK_USER in hooks:
            config["features.default_mode_request_user_input"] = True
        events = [AFTER_RESPONSE]
        if HookKind.PRE_TOOL_USE in hooks:
            config["features.hooks"] = True
            # No hook sees what is typed into a terminal, and other commands have no stdin.
            config["features.unified_exec_tty"] = False
            events.append(BEFORE_TOOL)
        config["hooks"] = relay.hook_settings(events)
        own = {
            name: _mcp_config(server, relay.fence_variables)
            for name, server in setup.mcp_servers.items()
        }
        if servers := self._mcp_servers_keeping(relay.fence_variables) | own:
            config["mcp_servers"] = servers
        if routed:
            config["model_provider"] = ROUTED
            config["model_providers"] = {ROUTED: _RETRIES | routed}
        elif provider := self._custom_provider:
            retries = {key: tries for key, tries in _RETRIES.items() if not provider.get(key)}
            config["model_providers"] = {self.values["model_provider"]: retries}
        instructions = (self.values.get("developer_instructions"), setup.instructions)
        return {
            "model": setup.model or None,
            "developerInstructions": "\n\n".join(filter(None, instructions)) or None,
            "approvalsReviewer": "user",
            **self._sandbox_and_approvals(),
            "config": config,
        }

    def _sandbox_and_approvals(self) -> Json:
        if self.keeps_sandbox:
            # An approved command leaves the sandbox, so Codex must ask only when one needs to.
            return {"approvalPolicy": "on-request", "sandbox": self.values.get("sandbox_mode")}
        if self._sandbox_setting is not None:
            self.server.warnings.sandbox_overridden(self._sandbox_setting)
        # The only policy that asks about every command and edit, and refuses none by itself.
        return {"approvalPolicy": "untrusted", "sandbox": "danger-full-access"}

    def _mcp_servers_keeping(self, variables: list[str]) -> Json:
        """Return settings that pass `variables` to each local MCP server, which gets only a few."""
        return {
            name: {"env_vars": [*(server.get("env_vars") or ()), *variables]}
            for name, server in (self.values.get("mcp_servers") or {}).items()
            if variables and server.get("command") and server.get("environment_id") == "local"
        }

    @property
    def _sandbox_setting(self) -> str | None:
        """The name of the setting with which the user asks for a sandbox, if any."""
        for name in ("sandbox_mode", "default_permissions"):
            if (value := self.values.get(name)) and value.lstrip(":") != "danger-full-access":
                return name
        return None

    @property
    def _custom_provider(self) -> Json:
        providers: dict[object, Json] = self.values.get("model_providers") or {}
        return providers.get(self.values.get("model_provider"), {})


def _mcp_config(server: McpServer, fence_variables: list[str]) -> Json:
    config: Json = {
        "enabled": True,
        "required": True,
        # Otherwise the model must search for a tool to see its schema.
        "omit_tools_from": ["deferred"],
        "startup_timeout_sec": limits.MCP_START_SECONDS,
        "tool_timeout_sec": limits.MCP_CALL_SECONDS,
    }
    if server.url:
        return config | {"url": server.url, "http_headers": dict(server.headers)}
    command, *args = server.command
    variables = {"env": dict(server.variables), "env_vars": fence_variables}
    return config | {"command": command, "args": args, **variables}

"""A thread's settings. They are sent each time it loads, and never written to the user's files."""

from collections.abc import Set
from dataclasses import dataclass

from hmz.flows import HookKind, PermissionKind
from hmz.plugins import Json, SessionSetup
from hmz_driver_codex._hook_relay import AFTER_RESPONSE, BEFORE_TOOL
from hmz_driver_codex._server import Server

HOOKS_ENABLED_AT_LOAD = (HookKind.PRE_TOOL_USE, HookKind.ASK_USER)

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

    async def default_model(self) -> str | None:
        if model := self.values.get("model"):
            return str(model)
        models = (await self.server.call("model/list"))["data"]
        return next((one["model"] for one in models if one["isDefault"]), None)

    async def thread_settings(self, setup: SessionSetup, hooks: Set[HookKind]) -> Json:
        config: Json = {"features.goals": True}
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
            events.append(BEFORE_TOOL)
        config["hooks"] = await self.server.hook_settings(events)
        if provider := self._custom_provider:
            retries = {key: tries for key, tries in _RETRIES.items() if not provider.get(key)}
            config["model_providers"] = {self.values["model_provider"]: retries}
        return {
            "model": setup.model or None,
            # The only policy that asks about every command and edit, and refuses none by itself.
            "approvalPolicy": "untrusted",
            "approvalsReviewer": "user",
            # Codex's own sandbox cannot start inside hmz's fence.
            "sandbox": "danger-full-access",
            "config": config,
        }

    @property
    def _custom_provider(self) -> Json:
        providers: dict[object, Json] = self.values.get("model_providers") or {}
        return providers.get(self.values.get("model_provider"), {})

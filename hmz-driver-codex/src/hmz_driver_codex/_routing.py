"""Finding the provider that Codex would use, and the thread settings that replace it."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from hmz.flows.errors import EnvFileNotFound, HarnessRefused, UnsupportedOperation
from hmz.plugins import Json, ModelEndpoint, Provider, RpcError
from hmz_driver_codex._server import Server

_BUILT_IN = "openai"
ROUTED = "hmz"
"""The provider of a thread that has an endpoint. Codex saves this id with the thread."""
_API_URL = "https://api.openai.com/v1"
_CHATGPT_URL = "https://chatgpt.com/backend-api/codex"
_BUILT_IN_SETTINGS = {
    "requires_openai_auth": True,
    "env_http_headers": {
        "OpenAI-Organization": "OPENAI_ORGANIZATION",
        "OpenAI-Project": "OPENAI_PROJECT",
    },
}
_KEY_VARIABLES = ("OPENAI_API_KEY", "CODEX_API_KEY")
_CLOUD_SETTINGS = ("aws", "project_id", "credential_file", "gateway_oauth")
_KEPT_SETTINGS = ("query_params", "http_headers", "env_http_headers", "stream_idle_timeout_ms")
_LOGIN_SETTINGS = ("requires_openai_auth", "auth")


@dataclass(frozen=True)
class Route:
    """The provider in the user's Codex settings. Codex lets no project's settings choose one."""

    base_url: str
    settings: Json = field(repr=False)
    stored_key: str | None = field(repr=False)
    is_subscription: bool

    @classmethod
    async def read(cls, server: Server, config: Json) -> "Route":
        """Return the route for `config`, or raise `UnsupportedOperation` if it has no plain URL."""
        id = config.get("model_provider") or _BUILT_IN
        settings = (config.get("model_providers") or {}).get(id)
        if id == _BUILT_IN:
            settings = {**_BUILT_IN_SETTINGS, "base_url": config.get("openai_base_url")}
        if not settings or id.startswith("amazon-") or any(map(settings.get, _CLOUD_SETTINGS)):
            raise UnsupportedOperation(f"its provider, {id}, is not reached by a URL and a key")
        stored_key, account = settings.get("experimental_bearer_token"), None
        if settings.get("requires_openai_auth") and not (stored_key or settings.get("env_key")):
            account = ((await server.call("account/read")).get("account") or {}).get("type")
            stored_key = await _read_saved_key(server) if account == "apiKey" else None
        is_subscription = account == "chatgpt"
        base_url = settings.get("base_url") or (_CHATGPT_URL if is_subscription else _API_URL)
        return cls(base_url.rstrip("/"), settings, stored_key, is_subscription)

    @property
    def key_variables(self) -> frozenset[str]:
        """The variables that may hold the user's key."""
        return frozenset(filter(None, (*_KEY_VARIABLES, self.settings.get("env_key"))))

    def provider(self, variables: Mapping[str, str]) -> Provider:
        name = self.settings.get("env_key")
        key = variables.get(name, "").strip() if name else self.stored_key
        if name and not key:
            raise HarnessRefused(f"codex: its provider takes its key from {name}, which is not set")
        return Provider(
            base_url=self.base_url, api_key=key, takes_output_limit=not self.is_subscription
        )

    def settings_for(self, endpoint: ModelEndpoint) -> Json:
        """Return a provider like the user's, at `endpoint`. It uses no WebSocket."""
        kept = _KEPT_SETTINGS if endpoint.token else (*_KEPT_SETTINGS, *_LOGIN_SETTINGS)
        settings = {name: self.settings.get(name) for name in kept} | {
            # Codex adapts its requests to Azure, which it knows by its name or its host.
            "name": "Azure" if self._is_azure else ROUTED,
            "base_url": endpoint.base_url,
            "experimental_bearer_token": endpoint.token,
        }
        return {name: value for name, value in settings.items() if value}

    @property
    def _is_azure(self) -> bool:
        return "azure" in f"{self.settings.get('name')} {urlsplit(self.base_url).hostname}".lower()


def is_about_routed_provider(error: RpcError) -> bool:
    """Return True if a thread did not load because it has gained or lost an endpoint."""
    return re.search(rf"model provider .*[`“]{ROUTED}[`”]", str(error)) is not None


def with_users_provider(params: Json, user_config: Json) -> Json:
    """Return `params` for forking a thread that had an endpoint into one that has none."""
    return params | {"modelProvider": user_config.get("model_provider") or _BUILT_IN}


async def _read_saved_key(server: Server) -> str | None:
    """Return the key that `codex login` saved. None if it is in a keyring: Codex then sends it."""
    launcher = server.launcher
    try:
        saved = json.loads(await launcher.machine.read(f"{launcher.home}/auth.json"))
    except (EnvFileNotFound, ValueError):
        return None
    return saved.get("OPENAI_API_KEY") or None

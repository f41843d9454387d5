"""Sending Grok's requests elsewhere. No variable overrides a base URL or a key in its settings."""

import tomllib
from contextlib import suppress

from hmz.flows.errors import EnvFileNotFound, UnsupportedOperation
from hmz.plugins import FirstReading, Json, Machine, Provider, SessionSetup, no_proxy_for_loopback
from hmz_driver_acp._files import state_folder

_BASE_URL = "GROK_XAI_API_BASE_URL"
_KEYS = ("XAI_API_KEY", "GROK_CODE_XAI_API_KEY")
_OTHER_ROUTES = (
    "GROK_AUTH_PROVIDER_COMMAND",
    "GROK_DEPLOYMENT_KEY",
    "GROK_DISABLE_API_KEY_AUTH",
    "GROK_MODELS_BASE_URL",
    "GROK_MODELS_LIST_URL",
    "GROK_OIDC_ISSUER",
)
_FILES = ("config.toml", "managed_config.toml", "requirements.toml")
_ROUTE_TABLES = ("auth", "auth_provider", "endpoints", "grok_com_config", "model_providers")
_ROUTE_FIELDS = ("api_base_url", "api_key", "auth_provider", "base_url", "env_key")


class GrokRouting:
    """Finds Grok's provider, from its files as they were when this run first read them."""

    def __init__(self) -> None:
        self._obstacles: FirstReading[str | None] = FirstReading()

    async def find_provider(self, setup: SessionSetup, machine: Machine) -> Provider:
        variables = {**machine.variables, **setup.variables}
        home = state_folder(setup, machine, "GROK_HOME", "~/.grok")
        obstacle = await self._obstacles.get((machine, home), lambda: _find_obstacle(machine, home))
        if obstacle := obstacle or next(filter(variables.get, _OTHER_ROUTES), None):
            raise UnsupportedOperation(f"it has {obstacle}, and only XAI_API_KEY can be routed")
        if not (key := next(filter(None, map(variables.get, _KEYS)), None)):
            raise UnsupportedOperation("XAI_API_KEY is not set, and only that can be routed")
        return Provider(base_url=variables.get(_BASE_URL) or "https://api.x.ai/v1", api_key=key)


def routed_variables(setup: SessionSetup, machine: Machine) -> dict[str, str | None]:
    """Return the variables that send a session to `setup.endpoint`, if it has one."""
    if (endpoint := setup.endpoint) is None:
        return {}
    return {
        **no_proxy_for_loopback({**machine.variables, **setup.variables}),
        **dict.fromkeys(_KEYS, endpoint.token),
        _BASE_URL: endpoint.base_url,
    }


async def _find_obstacle(machine: Machine, home: str) -> str | None:
    """Describe what in Grok's files could send a request elsewhere, or with another key."""
    if (await machine.run(["test", "-s", f"{home}/auth.json"], cwd="/")).status == 0:
        return "a login"
    for path in (f"{folder}/{name}" for folder in (home, "/etc/grok") for name in _FILES):
        try:
            with suppress(EnvFileNotFound):
                if setting := _route_setting(tomllib.loads((await machine.read(path)).decode())):
                    return f"{setting} in {path}"
        except ValueError:
            return f"invalid TOML in {path}"
    return None


def _route_setting(settings: Json) -> str | None:
    if table := next(filter(settings.get, _ROUTE_TABLES), None):
        return f"[{table}]"
    field = _route_field(settings.get("model"))
    return field and f"a model's {field}"


def _route_field(table: object) -> str | None:
    """Search at any depth, because TOML splits a name such as `grok-4.6` at its dot."""
    if not isinstance(table, dict):
        return None
    nested = map(_route_field, table.values())
    return next(filter(table.get, _ROUTE_FIELDS), None) or next(filter(None, nested), None)

"""The opencode profile.

Its ACP gives only the last request's usage, no HTTP status, and nothing about subagents. The
bridge, a plugin that is loaded for each session, reports those on the same pipes.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from hmz.flows import PermissionKind
from hmz.flows.errors import EnvFileNotFound, EnvPermissionDenied, HarnessMissing
from hmz.plugins import (
    FetchRouter,
    Json,
    Machine,
    RouteProbe,
    Services,
    SessionSetup,
    limits,
    no_proxy_for_loopback,
    place_file,
    place_skills,
)
from hmz_driver_acp._driver import AcpDriver
from hmz_driver_acp._files import place_module, state_folder
from hmz_driver_acp._profile import Launch, Profile

_BRIDGE = "opencode_bridge.js"
_ROUTER = "opencode_router.js"
# Each would send requests without `fetch`.
_OTHER_TRANSPORTS = ("OPENCODE_EXPERIMENTAL_NATIVE_LLM", "OPENCODE_EXPERIMENTAL_WEBSOCKETS")
_CONFIG = "OPENCODE_CONFIG_CONTENT"
_CATALOGUE = "OPENCODE_MODELS_PATH"
_FOLDERS = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_STATE_HOME": "~/.local/state",
}


class OpencodeDriver(AcpDriver):
    def __init__(self, services: Services) -> None:
        router = FetchRouter(_probe)
        profile = Profile(
            name="opencode",
            prepare=partial(_prepare_routed, router),
            find_provider=router.find_provider,
            supports_offline=True,
            reports_failures=True,
            has_bridge=True,
            usage_scope=None,
            mcp_tool_format="{server}_{tool}",
        )
        super().__init__(services, profile)


async def _probe(setup: SessionSetup, machine: Machine) -> RouteProbe:
    launch = await _prepare(await _with_router(setup, machine, {}), machine)
    model = [f"--model={setup.model}"] if setup.model else []
    isolated = {"OPENCODE_DISABLE_PROJECT_CONFIG": "1", "OPENCODE_DB": ":memory:"}
    return RouteProbe(
        argv=("opencode", "run", *model, "--title=hmz", "Hello."),
        variables={**launch.variables, **isolated, **dict.fromkeys(_OTHER_TRANSPORTS, "false")},
        writable=launch.writable,
    )


async def _prepare_routed(router: FetchRouter, setup: SessionSetup, machine: Machine) -> Launch:
    if setup.endpoint is None:
        return await _prepare(setup, machine)
    added = await router.variables(setup, machine) | dict.fromkeys(_OTHER_TRANSPORTS, "false")
    launch = await _prepare(await _with_router(setup, machine, added), machine)
    return replace(launch, variables={**added, **launch.variables})


async def _with_router(
    setup: SessionSetup, machine: Machine, variables: Mapping[str, str]
) -> SessionSetup:
    """Return `setup` with more variables, and with the router among its config's plugins."""
    variables = {**setup.variables, **variables}
    config = _config_in({**machine.variables, **variables})
    config["plugin"] = [*config.get("plugin", ()), await place_module(machine, _ROUTER)]
    return replace(setup, variables={**variables, _CONFIG: json.dumps(config)})


async def _prepare(setup: SessionSetup, machine: Machine) -> Launch:
    variables = {**machine.variables, **setup.variables}
    # opencode fetches an npm package before it loads any plugin, and retries for over a minute if
    # it is offline. The bridge unsets these again, so the agent's commands do not inherit them.
    npm_limits = {"npm_config_fetch_retries": "0", "npm_config_fetch_timeout": "10000"}
    added = {name: value for name, value in npm_limits.items() if name not in variables}
    if _CATALOGUE not in variables and (catalogue := await _find_catalogue(setup, machine)):
        added[_CATALOGUE] = catalogue
    text = setup.instructions.encode()
    options = {
        "offline": setup.fence.permission.online is PermissionKind.NONE,
        "skills": [await place_skills(machine, setup.skills)] if setup.skills else [],
        "instructions": [await place_file(machine, "hmz.md", text)] if text else [],
        "unset": list(added),
    }
    config = _config_in(variables)
    if setup.mcp_servers:
        options["servers"] = list(setup.mcp_servers)
        timeout = {"mcp_timeout": limits.MCP_CALL_SECONDS * 1000}
        config["experimental"] = config.get("experimental", {}) | timeout
    bridge = await place_module(machine, _BRIDGE)
    config["plugin"] = [*config.get("plugin", ()), [bridge, options]]
    folders = [
        f"{state_folder(setup, machine, name, default)}/opencode"
        for name, default in _FOLDERS.items()
    ]
    return Launch(
        argv=("opencode", "acp"),
        # Its ACP server is a client of its own HTTP server.
        variables={**added, **no_proxy_for_loopback(variables), _CONFIG: json.dumps(config)},
        writable=folders,
    )


async def _find_catalogue(setup: SessionSetup, machine: Machine) -> str | None:
    """Return the user's list of models, which opencode loses when the fence moves its cache."""
    variables = {**machine.variables, **setup.variables}
    # A catalogue from another source is kept under another name.
    if not setup.fence.restricts(machine) or variables.get("OPENCODE_MODELS_URL"):
        return None
    cache = state_folder(setup, machine, "XDG_CACHE_HOME", "~/.cache")
    path = f"{cache}/opencode/models.json"
    try:
        await machine.read(path)
    except (EnvFileNotFound, EnvPermissionDenied):
        return None
    return path


def _config_in(variables: Mapping[str, str]) -> Json:
    try:
        return dict(json.loads(variables.get(_CONFIG) or "{}"))
    except (TypeError, ValueError):
        raise HarnessMissing(f"{_CONFIG} must be a JSON object, with no comments") from None

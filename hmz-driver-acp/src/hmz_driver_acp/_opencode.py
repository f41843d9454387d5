"""The opencode profile. Its ACP omits spend, HTTP statuses and subagents: the bridge adds them."""

import json
from collections.abc import Mapping
from importlib import resources
from urllib.parse import quote

from hmz.flows import PermissionKind
from hmz.flows.errors import EnvFileNotFound, EnvPermissionDenied, HarnessMissing
from hmz.plugins import (
    Driver,
    Json,
    Machine,
    Services,
    SessionSetup,
    limits,
    no_proxy_for_loopback,
    place_skills,
)
from hmz_driver_acp._driver import AcpDriver
from hmz_driver_acp._profile import Launch, Profile, place_file

_BRIDGE = "opencode_bridge.js"
_CONFIG = "OPENCODE_CONFIG_CONTENT"
_CATALOGUE = "OPENCODE_MODELS_PATH"
_FOLDERS = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_STATE_HOME": "~/.local/state",
}


def driver(services: Services) -> Driver:
    profile = Profile(
        name="opencode",
        prepare=_prepare,
        supports_offline=True,
        reports_failures=True,
        has_bridge=True,
        usage_scope=None,
        mcp_tool_format="{server}_{tool}",
    )
    return AcpDriver(services, profile)


async def _prepare(setup: SessionSetup, machine: Machine) -> Launch:
    variables = {**machine.variables, **setup.variables}
    source = resources.files("hmz_driver_acp").joinpath(_BRIDGE).read_bytes()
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
    bridge = f"file://{quote(await place_file(machine, _BRIDGE, source))}"
    config["plugin"] = [*config.get("plugin", ()), [bridge, options]]
    folders = [f"{variables.get(name) or default}/opencode" for name, default in _FOLDERS.items()]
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
    cache = variables.get("XDG_CACHE_HOME") or f"{machine.home}/.cache"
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

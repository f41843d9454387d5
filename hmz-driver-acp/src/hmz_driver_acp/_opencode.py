"""opencode. Its ACP leaves out spend, HTTP statuses and subagents, which a plugin makes up."""

import json
from collections.abc import Mapping
from importlib import resources
from urllib.parse import quote

from hmz.flows import PermissionKind
from hmz.flows.errors import HarnessMissing
from hmz.plugins import Driver, Json, Machine, Services, SessionSetup, place_skills
from hmz_driver_acp._driver import AcpDriver
from hmz_driver_acp._profile import Launch, Profile, place_file

_BRIDGE = "opencode_bridge.js"
_CONFIG = "OPENCODE_CONFIG_CONTENT"
_FOLDERS = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_STATE_HOME": "~/.local/state",
}


def driver(services: Services) -> Driver:
    profile = Profile(
        name="opencode", prepare=_prepare, goes_offline=True, reports_failures=True, has_bridge=True
    )
    return AcpDriver(services, profile)


async def _prepare(setup: SessionSetup, machine: Machine) -> Launch:
    given = {**machine.variables, **setup.variables}
    source = resources.files("hmz_driver_acp").joinpath(_BRIDGE).read_bytes()
    # opencode has npm fetch a package before it loads any plugin: with no registry in reach, the
    # retries take over a minute. The bridge unsets these, so the agent's commands lack them.
    impatient = {"npm_config_fetch_retries": "0", "npm_config_fetch_timeout": "10000"}
    borrowed = {name: value for name, value in impatient.items() if name not in given}
    options = {
        "offline": setup.fence.permission.online is PermissionKind.NONE,
        "skills": [await place_skills(machine, setup.skills)] if setup.skills else [],
        "unset": list(borrowed),
    }
    config = _config_in(given)
    bridge = f"file://{quote(await place_file(machine, _BRIDGE, source))}"
    config["plugin"] = [*config.get("plugin", ()), [bridge, options]]
    folders = [f"{given.get(name) or usual}/opencode" for name, usual in _FOLDERS.items()]
    return Launch(
        argv=("opencode", "acp"),
        variables={**borrowed, _CONFIG: json.dumps(config)},
        writable=folders,
    )


def _config_in(variables: Mapping[str, str]) -> Json:
    try:
        return dict(json.loads(variables.get(_CONFIG) or "{}"))
    except (TypeError, ValueError):
        raise HarnessMissing(f"{_CONFIG} must be a JSON object, with no comments") from None

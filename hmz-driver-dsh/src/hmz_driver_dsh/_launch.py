"""Starting dsh: the patch to its profile, its variables and the folder that it needs."""

import json
import posixpath
from importlib import resources

from hmz.flows import PermissionKind
from hmz.plugins import (
    Json,
    Machine,
    Process,
    SessionSetup,
    SetupWarnings,
    place_file,
    place_skills,
)

_MODE, _NO_SANDBOX = "DSH_PERMISSION_MODE", "danger-full-access"
_NATIVES = "PKG_NATIVE_CACHE_PATH"
_PATCH: list[Json] = [
    # A background job would wake the agent after its turn, so a command gets longer instead.
    {"id": "tool-bash", "config": {"enableRunInBackground": False}},
    {"id": "bash-sandbox", "config": {"timeoutMs": 600_000}},
    # It runs the model's JavaScript, which no hook would see as Bash.
    {"id": "tool-workflow", "disabled": True},
]


async def launch(setup: SessionSetup, machine: Machine, warnings: SetupWarnings) -> Process:
    variables = {**machine.variables, **setup.variables}
    if variables.get(_MODE, _NO_SANDBOX) != _NO_SANDBOX:
        warnings.sandbox_overridden(_MODE)
    source = resources.files("hmz_driver_dsh").joinpath("bridge.mjs").read_bytes()
    added: list[Json] = [{"id": "hmz", "name": await place_file(machine, "hmz.mjs", source)}]
    if setup.skills:
        config = {
            "providerName": "hmz",
            "includeDefaultRoots": False,
            "watch": False,
            "customSkillDirs": [await place_skills(machine, setup.skills)],
        }
        name = "@deepseek-ai/dsh-skill-filesystem"
        added.append({"id": "hmz-skills", "name": name, "config": config})
    patch = [*_PATCH, {"insert": added}]
    if setup.fence.permission.online is PermissionKind.NONE:
        patch.append({"id": "tool-web", "disabled": True})
    file = await place_file(machine, "patch.json", json.dumps(patch).encode())
    default = f"{variables.get('HOME') or machine.home}/.dsh"
    home = posixpath.join(setup.workdir, variables.get("DSH_HOME") or default)
    natives = variables.get(_NATIVES) or f"{home}/cache"
    return await setup.launch(
        machine,
        ["dsh", "--profile", "sdk", "--patch", file],
        # It unpacks its native modules, by default into ~/.cache/pkg, which other programs share.
        variables={"DSH_HOME": home, _MODE: _NO_SANDBOX, _NATIVES: natives},
        writable=[home, natives],
    )

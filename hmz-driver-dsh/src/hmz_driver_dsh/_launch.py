"""Starting dsh: the patch to its profile, its variables and the folder that it needs."""

import json
import posixpath
from importlib import resources

from hmz.flows import PermissionKind
from hmz.plugins import (
    FetchRouter,
    Json,
    Machine,
    Process,
    RouteProbe,
    SessionSetup,
    SetupWarnings,
    place_file,
    place_skills,
)

PROVIDER = "deepseek-official"
_MODE, _NO_SANDBOX = "DSH_PERMISSION_MODE", "danger-full-access"
_NATIVES = "PKG_NATIVE_CACHE_PATH"
_PATCH: list[Json] = [
    # A background job would wake the agent after its turn, so a command gets longer instead.
    {"id": "tool-bash", "config": {"enableRunInBackground": False}},
    {"id": "bash-sandbox", "config": {"timeoutMs": 600_000}},
    # It runs the model's JavaScript, which no hook would see as Bash.
    {"id": "tool-workflow", "disabled": True},
]


async def launch(
    setup: SessionSetup, machine: Machine, warnings: SetupWarnings, router: FetchRouter
) -> Process:
    if {**machine.variables, **setup.variables}.get(_MODE, _NO_SANDBOX) != _NO_SANDBOX:
        warnings.sandbox_overridden(_MODE)
    added: list[Json] = [{"id": "hmz", "name": await _place_plugin(machine, "bridge.mjs")}]
    if setup.endpoint:
        added.append(await _router_row(machine, {}))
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
    variables = _variables(setup, machine)
    return await setup.launch(
        machine,
        await _argv(machine, patch),
        variables=variables | await router.variables(setup, machine),
        writable=[variables["DSH_HOME"], variables[_NATIVES]],
    )


async def probe(setup: SessionSetup, machine: Machine) -> RouteProbe:
    """Return how to make dsh begin one model request, which shows its provider."""
    row = await _router_row(machine, {"chosen": chosen_model(setup)})
    variables = _variables(setup, machine)
    return RouteProbe(
        argv=await _argv(machine, [{"insert": [row]}]),
        variables=variables,
        writable=[variables["DSH_HOME"], variables[_NATIVES]],
    )


def chosen_model(setup: SessionSetup) -> Json | None:
    """Return the provider and the model that the role names, if it names one."""
    if not setup.model:
        return None
    provider, _, model = setup.model.partition("/")
    return {"provider": provider if model else PROVIDER, "model": model or provider}


async def _argv(machine: Machine, patch: list[Json]) -> list[str]:
    file = await place_file(machine, "patch.json", json.dumps(patch).encode())
    return ["dsh", "--profile", "sdk", "--patch", file]


def _variables(setup: SessionSetup, machine: Machine) -> dict[str, str]:
    variables = {**machine.variables, **setup.variables}
    default = f"{variables.get('HOME') or machine.home}/.dsh"
    home = posixpath.join(setup.workdir, variables.get("DSH_HOME") or default)
    # It unpacks its native modules, by default into ~/.cache/pkg, which other programs share.
    natives = variables.get(_NATIVES) or f"{home}/cache"
    return {"DSH_HOME": home, _MODE: _NO_SANDBOX, _NATIVES: natives}


async def _router_row(machine: Machine, config: Json) -> Json:
    name = await _place_plugin(machine, "router.mjs")
    return {"id": "hmz-router", "name": name, "config": config}


async def _place_plugin(machine: Machine, name: str) -> str:
    source = resources.files("hmz_driver_dsh").joinpath(name).read_bytes()
    return await place_file(machine, name, source)

"""Starting pi or omp: the command line, the variables and the folders that each needs."""

import json
import posixpath
from importlib import resources

from hmz.flows import McpServer, PermissionKind, UnsupportedOperation
from hmz.plugins import (
    FetchRouter,
    Json,
    Machine,
    Process,
    RouteProbe,
    SessionSetup,
    limits,
    place_file,
    place_skills,
)

_OFF = {"enabled": False}
_OMP_SETTINGS: Json = {
    # Work that would go on after the turn.
    "async": _OFF,
    "launch": _OFF,
    "goal": _OFF,
    "lsp": {"shared": False},
    "bash": {"autoBackground": _OFF},
    # Model requests whose usage it does not report.
    "advisor": _OFF,
    "memory": {"backend": "off"},
    "images": {"describeForTextModels": False},
    "features": {"unexpectedStopDetection": "mechanical"},
    "compaction": {"asyncEnabled": False, "idleEnabled": False},
    # Shells that no hook would see as Bash, and subagents outside the workdir.
    "eval": {"py": False, "js": False},
    "debug": _OFF,
    "task": {"isolation": _OFF},
    # A steer waits for the running command, a hook has no time limit and sees only the arguments.
    "interruptMode": "wait",
    "extensionHandlers": {"toolCallTimeoutMs": limits.MCP_CALL_SECONDS * 1000},
    "tools": {"intentTracing": False},
    # Each of these is already about ten requests.
    "retry": {"maxRetries": 1, "waitForUsageReset": False},
}
_OMP_OFFLINE = {"web_search": _OFF, "fetch": _OFF, "browser": _OFF}
_OMP_FLAGS = ("--approval-mode=yolo", "--no-title", "--allow-home")
# Nothing connects to this proxy: see router.js.
_OMP_ROUTED = {"PI_PROXY_ANTHROPIC": "http://hmz.invalid", "PI_CODEX_WEBSOCKET": "0"}


async def launch(
    cli: str,
    setup: SessionSetup,
    machine: Machine,
    router: FetchRouter,
    *,
    resume: str | None,
    fork: bool,
) -> Process:
    """Start `cli` on a new session, or on the session file `resume`, or on a copy of it."""
    skills = await place_skills(machine, setup.skills) if setup.skills else None
    settings = {
        "cli": cli,
        "instructions": await place_file(machine, "role.md", setup.instructions.encode()),
        "servers": {name: _server(one) for name, one in setup.mcp_servers.items()},
        "callSeconds": limits.MCP_CALL_SECONDS,
    }
    resume_flag = "--session" if cli == "pi" else "--resume"
    options = {
        "--mode": "rpc",
        "--extension": await _place_extension(machine, "extension.js", "hmz.js"),
        "--model": setup.model,
        "--thinking": setup.effort,
        "--fork" if fork else resume_flag: resume,
    }
    flags: list[str] = []
    if cli == "pi":
        options["--skill"] = skills
    else:
        options["--config"] = await place_file(machine, "omp.yml", _omp_settings(setup, skills))
        flags += _OMP_FLAGS
    if routed := await router.variables(setup, machine):
        flags += ["--extension", await _place_extension(machine, "router.js", "hmz-router.js")]
        routed |= _OMP_ROUTED if cli == "omp" else {}
    words = [word for name, value in options.items() if value for word in (name, value)]
    return await setup.launch(
        machine,
        [cli, *words, *flags],
        # OMP_MCP_TIMEOUT_MS would override the role's servers' lack of a time limit.
        variables={"HMZ_PI_SETTINGS": json.dumps(settings), "OMP_MCP_TIMEOUT_MS": None, **routed},
        writable=_state_folders(cli, setup, machine),
    )


async def probe(cli: str, setup: SessionSetup, machine: Machine) -> RouteProbe:
    """Return how to make `cli` begin one model request, which shows its provider."""
    argv = [cli, "--print", "--no-session", *(["--model", setup.model] if setup.model else [])]
    argv += ["--extension", await _place_extension(machine, "router.js", "hmz-router.js")]
    if cli == "omp":
        if any(name.startswith("PI_PROXY") for name in {**machine.variables, **setup.variables}):
            raise UnsupportedOperation("its proxy is in PI_PROXY: set HTTPS_PROXY instead")
        settings = await place_file(machine, "omp.yml", _omp_settings(setup, None))
        argv += ["--config", settings, *_OMP_FLAGS]
    return RouteProbe(
        argv=[*argv, "Hello."],
        variables=_OMP_ROUTED if cli == "omp" else {},
        writable=_state_folders(cli, setup, machine),
    )


async def _place_extension(machine: Machine, source: str, name: str) -> str:
    data = resources.files("hmz_driver_pi").joinpath(source).read_bytes()
    return await place_file(machine, name, data)


def _server(server: McpServer) -> Json:
    if server.url:
        return {"type": "http", "url": server.url, "headers": dict(server.headers)}
    command, *args = server.command
    return {"type": "stdio", "command": command, "args": args, "env": dict(server.variables)}


def _omp_settings(setup: SessionSetup, skills: str | None) -> bytes:
    offline = setup.fence.permission.online is PermissionKind.NONE
    folders = {"customDirectories": [skills]} if skills else {}
    settings = _OMP_SETTINGS | {"skills": {"enableSkillCommands": False, **folders}}
    return json.dumps(settings | (_OMP_OFFLINE if offline else {})).encode()


def _state_folders(cli: str, setup: SessionSetup, machine: Machine) -> list[str]:
    variables = {**machine.variables, **setup.variables}
    named = [variables.get(f"PI_CODING_AGENT_{name}") for name in ("DIR", "SESSION_DIR")]
    folders = [one if one[0] == "~" else posixpath.join(setup.workdir, one) for one in named if one]
    home = variables.get("HOME") or machine.home
    own = ".pi" if cli == "pi" else variables.get("PI_CONFIG_DIR") or ".omp"
    return [f"{home}/{own}", *folders]

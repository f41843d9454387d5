"""Paths and names of the folders that a run creates on a machine."""

import hashlib
import os
import posixpath
import re

from hmz.flows import EnvError
from hmz.plugins import Machine, Services, Workspace

_PLAIN_NAME = re.compile(r"[a-z][a-z0-9_-]{0,39}")
_MAX_NAMES = 8
# Some tools make their folders read-only.
_REMOVE = 'rm -rf "$@" 2>/dev/null || { chmod -R u+rwx "$@" 2>/dev/null; rm -rf "$@"; }'


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:10]


def safe_name(text: str) -> str:
    """Return `text` as a safe path or ref component, unique even if case is ignored."""
    if _PLAIN_NAME.fullmatch(text):
        return text
    words = "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:40]
    return f"{words or 'x'}.{digest(text)}"


def run_store(services: Services, workspace: Workspace) -> str:
    """Return the run's folder on this machine. Unlike `run_folder`, it outlasts a stopped run."""
    machine = workspace.machine
    if workspace.is_local:
        return str(services.folders.work(services.run))
    chosen = machine.variables.get("XDG_STATE_HOME", "")
    state = f"{chosen if posixpath.isabs(chosen) else f'{machine.home}/.local/state'}/hmz"
    return posixpath.join(state, "work", services.run)


def absolute(workspace: Workspace, path: str) -> str:
    if path == "~" or path.startswith("~/"):
        path = workspace.machine.home + path[1:]
    return posixpath.normpath(posixpath.join(workspace.workdir, path))


def parents(path: str) -> list[str]:
    """Return the folders that lead to a relative path: `a` and `a/b` for `a/b/c`."""
    return [path[: slash.start()] for slash in re.finditer("/", path)]


def shorten(items: list[str], separator: str = ", ") -> str:
    """Join the first few of `items`, and count the rest."""
    rest = f" and {len(items) - _MAX_NAMES} more" if len(items) > _MAX_NAMES else ""
    return separator.join(items[:_MAX_NAMES]) + rest


async def shell(
    machine: Machine, script: str, *arguments: str, action: str, error_type: type[EnvError]
) -> str:
    """Run a `sh` script and return its stdout. If it fails, say that `action` cannot be done."""
    done = await machine.run(["sh", "-c", script, "sh", *arguments], cwd="/")
    if done.status:
        raise error_type(f"cannot {action}: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout)


async def has_files(machine: Machine, folder: str) -> bool:
    listed = await machine.run(["ls", "-A", folder], cwd="/")
    return listed.status == 0 and bool(listed.stdout)


async def real_path(machine: Machine, folder: str) -> str:
    """Return `folder` with symlinks resolved, as git reports it."""
    if folder == "/":
        return folder
    done = await machine.run(["sh", "-c", 'cd "$1" && pwd -P', "sh", folder], cwd="/")
    return os.fsdecode(done.stdout).removesuffix("\n") or folder


async def remove_folders(machine: Machine, *folders: str, error_type: type[EnvError]) -> None:
    await shell(machine, _REMOVE, *folders, action=f"remove {folders[0]}", error_type=error_type)


async def remove_if_empty(machine: Machine, folder: str) -> None:
    await machine.run(["rmdir", folder], cwd="/")

"""The commands built into a fake environment: true, false, pwd, echo, sleep, cat and ls."""

import asyncio
import re
import shlex
from typing import TypeAlias

from hmz.flows import EnvError
from hmz_driver_fake._disk import Disk, resolve

Command: TypeAlias = tuple[str, ...] | str
CommandResult: TypeAlias = tuple[int, str | bytes, str | bytes]

_NEEDS_A_SHELL = re.compile(r"[|&;<>()$`*?~#\n]")


def as_argv(command: Command) -> tuple[str, ...]:
    """Return the argv of a simple command, or `()` for a script that needs a shell."""
    if not isinstance(command, str):
        return command
    try:
        return () if _NEEDS_A_SHELL.search(command) else tuple(shlex.split(command))
    except ValueError:
        return ()


async def run_builtin(command: Command, disk: Disk, cwd: str) -> CommandResult:
    argv = as_argv(command)
    # Options are not supported: ignoring one would give a wrong result that looks right.
    match () if any(word.startswith("-") for word in argv) else argv:
        case ("true", *_):
            return 0, "", ""
        case ("false", *_):
            return 1, "", ""
        case ("pwd",):
            return 0, f"{cwd}\n", ""
        case ("echo", *words):
            return 0, " ".join(words) + "\n", ""
        case ("sleep", seconds) if re.fullmatch(r"\d*\.?\d+", seconds):
            await asyncio.sleep(float(seconds))
            return 0, "", ""
        case ("cat", *paths):
            try:
                return 0, b"".join(disk.read(resolve(cwd, path)) for path in paths), ""
            except EnvError as error:
                return 1, "", f"cat: {error}\n"
        case ("ls", *paths) if len(paths) <= 1:
            return _ls(disk, cwd, paths[0] if paths else ".")
    return 127, "", f"{command!r}: command not found; add its result to FakeEnvDriver(run=...)\n"


def _ls(disk: Disk, cwd: str, path: str) -> CommandResult:
    folder = resolve(cwd, path)
    if folder in disk.files:
        return 0, f"{path}\n", ""
    names = disk.names(folder)
    if not disk.is_folder(folder) and folder != cwd:
        return 2, "", f"ls: there is no file {folder}\n"
    return 0, "".join(f"{name}\n" for name in sorted(names) if not name.startswith(".")), ""

"""The paths that programs need, whatever their permission."""

from __future__ import annotations

import os
import re

from .paths import lineage, read_text, which

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

SYSTEM = (
    *("/bin", "/sbin", "/usr", "/lib", "/lib32", "/lib64", "/proc", "/sys", "/etc"),
    # Often a link into /run.
    "/etc/resolv.conf",
    *("/nix/store", "/run/current-system", "/snap", "/home/linuxbrew", "/opt/homebrew"),
    *("/System/Library", "/Library", "/private/var/db", "/Applications/Xcode.app"),
)

# Not all of /dev: root could write to a disk.
_DEVICES = re.compile(
    r"null|zero|full|u?random|tty|ptmx|pts|shm|dtracehelper|nvidia.*|dri|kfd|dxg|accel.*"
)
_CODE_IN_A_PREFIX = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
_DATA_IN_A_PREFIX = ("etc", "share", "ssl")
_MOST_INTERPRETERS = 4


def devices() -> list[str]:
    return [f"/dev/{name}" for name in os.listdir("/dev") if _DEVICES.fullmatch(name)]


def installation(program: str, variables: Mapping[str, str], home: str) -> Iterator[str]:
    """A program, the files installed with it, and the same for its interpreter."""
    path: str | None = os.path.abspath(program)
    for _ in range(_MOST_INTERPRETERS):
        if path is None:
            return
        # A virtual environment's python is a link out of it, and needs both ends.
        yield from _installed_with(path, home)
        yield from _installed_with(os.path.realpath(path), home)
        path = _interpreter(path, variables)


def _installed_with(path: str, home: str) -> list[str]:
    # The outermost, as npm hoists a package's dependencies out of it.
    above, packages, _ = path.partition("/node_modules/")
    if packages:
        return [above + packages]
    prefix, folder = os.path.split(os.path.dirname(path))
    if folder == "bin":
        # In these two prefixes the data is the user's, not the program's.
        is_personal = os.path.realpath(prefix) in (home, os.path.realpath(f"{home}/.local"))
        parts = _CODE_IN_A_PREFIX + (() if is_personal else _DATA_IN_A_PREFIX)
        return [os.path.join(prefix, part) for part in parts]
    return [path]


def _interpreter(path: str, variables: Mapping[str, str]) -> str | None:
    line = read_text(path).partition("\n")[0]
    words = line[2:].split() if line.startswith("#!") else []
    if words and os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    return which(words[0], variables) if words else None


def git_folders(workdir: str) -> list[str]:
    """Where the repository around `workdir` keeps its history.

    An agent can rewrite a `.git` file or link, so one counts only if its target points back.
    """
    for checkout in lineage(workdir):
        entry = os.path.join(checkout, ".git")
        if os.path.islink(entry):
            return []
        if os.path.isdir(entry):
            return [entry]
        if os.path.isfile(entry):
            return _linked_git_folders(checkout, entry)
    return []


def _linked_git_folders(checkout: str, entry: str) -> list[str]:
    def resolve(base: str, path: str) -> str:
        return os.path.realpath(os.path.join(base, path))

    folder = resolve(checkout, read_text(entry).partition("gitdir: ")[2])
    above = os.path.dirname(folder)
    if os.path.basename(above) == "worktrees":
        common = os.path.dirname(above)
        points_back = resolve(folder, read_text(f"{folder}/gitdir")) == entry
    else:
        common = folder
        submodule = re.search(r'^\s*worktree = "?(.*?)"?$', read_text(f"{folder}/config"), re.M)
        points_back = submodule is not None and resolve(folder, submodule[1]) == checkout
    return [common] if points_back and os.path.isdir(f"{common}/objects") else []

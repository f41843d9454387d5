"""The paths that programs need in order to run, whatever the role's permission."""

from __future__ import annotations

import os
import re

from .paths import path_and_parents, read_text, which

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping

SYSTEM = (
    *("/bin", "/sbin", "/usr", "/lib", "/lib32", "/lib64", "/proc", "/sys", "/etc"),
    # Often a symlink into /run.
    "/etc/resolv.conf",
    *("/nix/store", "/run/current-system", "/snap", "/home/linuxbrew", "/opt/homebrew"),
    *("/System/Library", "/Library", "/private/var/db", "/Applications/Xcode.app"),
)

# Only harmless devices: with all of /dev, root could write to a disk.
_DEVICES = re.compile(
    r"null|zero|full|u?random|tty|ptmx|pts|shm|dtracehelper|nvidia.*|dri|kfd|dxg|accel.*"
)
_PREFIX_CODE_PATHS = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
_PREFIX_DATA_PATHS = ("etc", "share", "ssl")
_MAX_INTERPRETERS = 4


def devices() -> list[str]:
    return [f"/dev/{name}" for name in os.listdir("/dev") if _DEVICES.fullmatch(name)]


def installation(program: str, variables: Mapping[str, str], home: str) -> Iterator[str]:
    """Yield the installation paths of `program` and of its interpreter."""
    path: str | None = os.path.abspath(program)
    for _ in range(_MAX_INTERPRETERS):
        if path is None:
            return
        # A virtual environment's python is a symlink out of it, and needs both locations.
        yield from _installed_with(path, home)
        yield from _installed_with(os.path.realpath(path), home)
        path = _interpreter(path, variables)


def _installed_with(path: str, home: str) -> list[str]:
    # Use the outermost node_modules, because npm hoists dependencies out of a package.
    above, packages, _ = path.partition("/node_modules/")
    if packages:
        return [above + packages]
    prefix, folder = os.path.split(os.path.dirname(path))
    if folder == "bin":
        # In ~ and ~/.local, the data folders hold the user's files, not the program's.
        is_personal = os.path.realpath(prefix) in (home, os.path.realpath(f"{home}/.local"))
        parts = _PREFIX_CODE_PATHS + (() if is_personal else _PREFIX_DATA_PATHS)
        return [os.path.join(prefix, part) for part in parts]
    return [path]


def _interpreter(path: str, variables: Mapping[str, str]) -> str | None:
    line = read_text(path).partition("\n")[0]
    words = line[2:].split() if line.startswith("#!") else []
    if words and os.path.basename(words[0]) == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    return which(words[0], variables) if words else None


def git_folders(workdir: str) -> list[str]:
    """Return the git folder of the repository that contains `workdir`, if there is one.

    An agent can rewrite a `.git` file or symlink. So a symlink is ignored, and a file is trusted
    only if its target points back to it.
    """
    for checkout in path_and_parents(workdir):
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

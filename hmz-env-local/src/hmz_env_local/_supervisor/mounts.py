"""Makes folders read-only in a private mount namespace. See mount_namespaces(7).

Landlock cannot allow new files in /tmp without allowing them in every folder below it. A read-only
mount can make that exception.
"""

from __future__ import annotations

import os
import struct

from .loop import fork
from .process_tree import LIBC, checked, syscall
from .zones import ALL

_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_CLONE_TREE, _FROM_EMPTY_PATH, _READ_ONLY = 1, 4, 1
_RECEIVE_ONLY = 1 << 19


def can_restrict(zones: dict[str, int]) -> bool:
    """Return True if `restrict` would succeed. A child tries it, as it cannot be undone."""

    def attempt() -> None:
        try:
            restrict(zones)
        except OSError:
            os._exit(1)

    return os.waitpid(fork(attempt, ()), 0)[1] == 0


def restrict(zones: dict[str, int]) -> None:
    """Mount each zone over itself, read-only unless its level is ALL, for this process only."""
    cwd = os.getcwd()
    _unshare()
    _set_attributes(_AT_FDCWD, b"/", propagation=_RECEIVE_ONLY)
    # Clone them all first: a clone taken below a read-only mount would be read-only too.
    clones = {
        path: syscall(_OPEN_TREE, _AT_FDCWD, os.fsencode(path), _CLONE_TREE | _AT_RECURSIVE)
        for path in sorted(zones)
        if zones[path] < ALL or os.path.exists(path)
    }
    for path, clone in clones.items():
        if zones[path] < ALL:
            _set_attributes(clone, b"", flags=_READ_ONLY)
        syscall(_MOVE_MOUNT, clone, b"", _AT_FDCWD, os.fsencode(path), _FROM_EMPTY_PATH)
        os.close(clone)
    # The working directory is still on the writable mount underneath.
    os.chdir(cwd)


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    # Root gets no user namespace, in which it would lose access to other users' files.
    checked(LIBC.unshare(_NEW_MOUNTS | (_NEW_USER if user else 0)))
    if user:
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)


def _set_attributes(fd: int, path: bytes, *, flags: int = 0, propagation: int = 0) -> None:
    attributes = struct.pack("=QQQQ", flags, 0, propagation, 0)
    syscall(_MOUNT_SETATTR, fd, path, _AT_EMPTY_PATH | _AT_RECURSIVE, attributes, len(attributes))

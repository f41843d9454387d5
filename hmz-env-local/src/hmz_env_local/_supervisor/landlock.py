"""Enforces the fence on Linux. See landlock(7)."""

from __future__ import annotations

import os
import stat
import struct
from contextlib import suppress

from . import wire
from .paths import is_within
from .process_tree import IS_LINUX, prctl, syscall
from .zones import ALL, NONE, READ, level_at

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_GET_VERSION = 1
_PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER, _TRUNCATE = 1 << 13, 1 << 14
_ABI_1_RIGHTS = _REFER - 1
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPE_SIGNAL = 2


def abi() -> int:
    """Return the kernel's Landlock ABI version, or 0 if Landlock is unavailable."""
    try:
        return _call(_CREATE_RULESET, None, 0, _GET_VERSION) if IS_LINUX else 0
    except OSError:
        return 0


def restrict(zones: dict[str, int]) -> None:
    """Restrict this process and its future descendants to `zones`."""
    version = abi()
    handled = _ABI_1_RIGHTS | (_REFER if version >= 2 else 0) | (_TRUNCATE if version >= 3 else 0)
    rights = {READ: _EXECUTE | _READ_FILE | _READ_DIR, ALL: handled & ~_MAKE_DEVICES}
    # Scope signals, so that an agent's `pkill python` cannot kill hmz or the supervisor.
    attributes = struct.pack("=QQQ", handled, 0, _SCOPE_SIGNAL if version >= 6 else 0)
    ruleset = _call(_CREATE_RULESET, attributes, len(attributes), 0)
    for zone in zones:
        for path, level in _rules_for(zone, zones):
            if level != NONE:
                _allow(ruleset, path, rights[level])
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _rules_for(path: str, zones: dict[str, int]) -> Iterator[tuple[str, int]]:
    """Yield the (path, level) rules that implement the zone at `path`.

    A Landlock rule covers a whole subtree. To exclude a more restricted zone inside it, each of
    that zone's siblings gets its own rule.
    """
    level = level_at(path, zones)
    narrowest = min([level, *(zones[zone] for zone in zones if is_within(zone, path))])
    yield path, narrowest
    if narrowest < level:
        with suppress(OSError):
            for name in os.listdir(path):
                child = os.path.join(path, name)
                if child not in zones and not os.path.islink(child):
                    yield from _rules_for(child, zones)


def _allow(ruleset: int, path: str, rights: int) -> None:
    try:
        fd = os.open(path, getattr(os, "O_PATH", 0) | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    try:
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            rights &= _FILE_RIGHTS
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)
    finally:
        os.close(fd)


def _call(*arguments: int | bytes | None) -> int:
    try:
        return syscall(*arguments)
    except OSError as error:
        raise OSError(
            f"Landlock refused the fence ({error.strerror}): pass --no-fence to run without one"
        ) from None


def check_file_system(workdir: str, mount_table: str) -> None:
    """Raise `RequestError` if `workdir` is on a Windows drive, where WSL ignores Landlock's grants.

    `mount_table` is the text of /proc/self/mounts.
    """
    rows = [line.split(" ") for line in mount_table.splitlines() if line.count(" ") == 5]
    mounts = {point.replace("\\040", " "): (kind, options) for _, point, kind, options, *_ in rows}
    point = max((point for point in mounts if is_within(workdir, point)), key=len, default="")
    kind, options = mounts.get(point, ("", ""))
    if kind == "9p" and "aname=drvfs" in options:
        raise wire.RequestError(
            wire.DENIED,
            f"the fence cannot open {workdir}, because {point} is a Windows drive: move the "
            "project into WSL's own file system, such as your home folder, or pass --no-fence",
        )

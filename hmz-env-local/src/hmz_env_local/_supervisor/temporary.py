"""Opens the machine's shared temporary folders, except for the protected paths in them."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from . import mounts
from .paths import is_within, path_and_parents
from .process_tree import IS_LINUX
from .zones import ALL, level_at

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping

_SHARED = ("/tmp", "/var/tmp")
# confstr's names for what `getconf` calls DARWIN_USER_TEMP_DIR and DARWIN_USER_CACHE_DIR.
_DARWIN_NAMES = (65537, 65538)


def shared_folders(variables: Mapping[str, str]) -> list[str]:
    return [*_SHARED, *filter(os.path.isabs, [variables.get("TMPDIR", "")])]


def darwin_folders() -> list[str]:
    """Return the folders that `mktemp` and Apple's toolchain use, whatever TMPDIR says."""
    found = []
    for name in _DARWIN_NAMES if sys.platform == "darwin" else ():
        with suppress(OSError):
            found.append(os.confstr(name))
    return [path for path in found if path]


def open_folders(
    zones: dict[str, int], folders: Collection[str], protected: Collection[str]
) -> dict[str, int]:
    """Return the zones for the sandbox to enforce so that `folders` are writable.

    On Linux this process may enter a mount namespace, which then enforces the exceptions. Where
    that is not allowed, a folder that needs exceptions keeps its level.
    """
    opened = with_folders(zones, folders, protected)
    if not IS_LINUX:
        return opened
    narrow = [path for path in _below(opened, folders) if opened[path] < ALL]
    exceptions = {
        path: level for path, level in opened.items() if any(is_within(path, top) for top in narrow)
    }
    if not exceptions:
        return opened
    # A mount point cannot be renamed, so mounting the writable parents keeps a zone in its place.
    parents = _below({one for path in narrow for one in path_and_parents(path)}, folders)
    pinned = {
        path: ALL for path in parents if path not in folders and level_at(path, opened) == ALL
    }
    if mounts.can_restrict({**pinned, **exceptions}):
        mounts.restrict({**pinned, **exceptions})
        return {path: level for path, level in opened.items() if path not in exceptions}
    plain = [folder for folder in folders if not _below(narrow, [folder])]
    return with_folders(zones, plain, protected)


def with_folders(
    zones: dict[str, int], folders: Collection[str], protected: Collection[str]
) -> dict[str, int]:
    """Return `zones` with `folders` writable, except their entries that hold a protected path.

    The whole entry keeps its level, because what lies beside a project or a home folder belongs
    with it and is not scratch space.
    """
    opened = {**zones, **dict.fromkeys(folders, ALL)}
    for path in protected:
        for entry in path_and_parents(path):
            if os.path.dirname(entry) in folders and entry not in folders:
                opened[entry] = level_at(entry, zones)
                # Only something that exists can be mounted over.
                with suppress(OSError):
                    os.mkdir(entry, 0o700)
    return dict(sorted(opened.items()))


def _below(paths: Iterable[str], folders: Collection[str]) -> list[str]:
    return [path for path in paths if any(is_within(path, folder) for folder in folders)]

"""Zones: a level of access for each of some real paths. The deepest one over a file decides."""

from __future__ import annotations

from .paths import is_within, lineage

NONE, READ, ALL = 0, 1, 2


def zones_of(
    permission: dict[str, int], home: str, workdir: str, opened: list[tuple[str, int]]
) -> dict[str, int]:
    """The three scopes, widened by what is `opened`, outermost first.

    An opening stops where it meets the home folder or the workdir. It may name the home folder
    itself, or a path inside the workdir, but nothing opens the workdir as a whole.
    """
    # A user with no home of their own has "/", which must not turn the machine into their home.
    zones = {} if is_within(home, workdir) else {home: permission["user"]}
    zones["/"] = permission["system"]
    zones[workdir] = permission["local"]
    for path, level in sorted(opened):
        if path != workdir and level > level_at(path, zones):
            zones[path] = level
    return dict(sorted(zones.items()))


def level_at(path: str, zones: dict[str, int]) -> int:
    return next(zones[folder] for folder in lineage(path) if folder in zones)

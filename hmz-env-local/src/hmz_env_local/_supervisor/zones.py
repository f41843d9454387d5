"""Zones map real paths to access levels. A file gets the level of the deepest zone above it."""

from __future__ import annotations

from .paths import is_within, path_and_parents

NONE, READ, ALL = 0, 1, 2


def zones_of(
    permission: dict[str, int], home: str, workdir: str, allowed: list[tuple[str, int]]
) -> dict[str, int]:
    """Return the zones for the three permission scopes plus `allowed` paths, outermost first.

    An allowed path does not extend into the home folder or the workdir below it. It may be the home
    folder itself or a path inside the workdir, but it never changes the workdir's own level.
    """
    # Skip a home that is inside the workdir. A user without a home has "/", so set the system scope
    # afterwards: otherwise the user scope would cover the whole machine.
    zones = {} if is_within(home, workdir) else {home: permission["user"]}
    zones["/"] = permission["system"]
    zones[workdir] = permission["local"]
    for path, level in sorted(allowed):
        if path != workdir and level > level_at(path, zones):
            zones[path] = level
    return dict(sorted(zones.items()))


def level_at(path: str, zones: dict[str, int]) -> int:
    return next(zones[folder] for folder in path_and_parents(path) if folder in zones)

"""Finds the Node.js packages through which a worktree would load another checkout's code."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import PurePath

from .redirect import Checkouts
from .scripts import entries


def leads_to_source(path: str, checkouts: Checkouts) -> bool:
    """Return True if `path` leads to another checkout's own code, and not to a dependency."""
    moved = checkouts.moved(path)
    return moved != path and "node_modules" not in moved[len(checkouts.worktree) :].split("/")


def linked_packages(workdir: str, node_path: list[str], checkouts: Checkouts) -> Iterator[str]:
    """Yield each package that Node.js finds from `workdir`, and that is another checkout's code."""
    start = PurePath(workdir)
    folders = [f"{folder}/node_modules" for folder in (start, *start.parents)]
    seen = set()
    for folder in (*folders, *node_path):
        for name, path in _packages(folder):
            if name not in seen and os.path.islink(path) and leads_to_source(path, checkouts):
                yield path
            seen.add(name)


def _packages(folder: str) -> Iterator[tuple[str, str]]:
    for entry in entries(folder):
        if entry.name.startswith("@"):
            yield from ((f"{entry.name}/{one.name}", one.path) for one in entries(entry.path))
        else:
            yield entry.name, entry.path

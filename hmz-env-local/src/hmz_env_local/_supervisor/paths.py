"""Path helpers."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def which(program: str, variables: Mapping[str, str]) -> str | None:
    for folder in [""] if "/" in program else variables.get("PATH", os.defpath).split(":"):
        path = os.path.join(folder, program)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return os.path.abspath(path)
    return None


def path_and_parents(path: str) -> list[str]:
    """Return `path` and each of its parents, nearest first."""
    parent = os.path.dirname(path)
    return [path] if parent == path else [path, *path_and_parents(parent)]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def read_text(path: str, size: int = 65536) -> str:
    """Return the first `size` bytes of a regular file, stripped, or "" if it cannot be read."""
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(size)).strip()
    except OSError:
        return ""

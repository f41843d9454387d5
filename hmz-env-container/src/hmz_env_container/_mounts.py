"""A path of this machine that a container can see."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self


class Mount(NamedTuple):
    source: str
    target: str
    is_writable: bool = False

    @classmethod
    def in_place(cls, path: Path | str, *, is_writable: bool = False) -> Self:
        """Return a mount of `path` at the same path."""
        return cls(str(path), str(path), is_writable)

    @property
    def option(self) -> str:
        """The engine's option. Unlike `--volume`, it never creates a missing source."""
        fields = ["type=bind", f"source={self.source}", f"target={self.target}"]
        line = io.StringIO()
        csv.writer(line).writerow(fields if self.is_writable else [*fields, "readonly"])
        return "--mount=" + line.getvalue().removesuffix("\r\n")


def is_mounted(path: Path, mounts: Iterable[Mount]) -> bool:
    """Return True if `mounts` already show `path` at the same path."""
    return any(one.source == one.target and path.is_relative_to(one.source) for one in mounts)

"""The fence on macOS: a profile for `sandbox-exec`, in which the last rule that matches wins."""

from __future__ import annotations

import os
import sys

from .paths import lineage
from .zones import ALL, READ

PROGRAM = "/usr/bin/sandbox-exec"


def is_available() -> bool:
    return sys.platform == "darwin" and os.path.exists(PROGRAM)


def command(zones: dict[str, int], argv: list[str]) -> list[str]:
    return [PROGRAM, "-p", profile(zones), "--", *argv]


def profile(zones: dict[str, int]) -> str:
    rules = ["(version 1)", "(allow default)"]
    for path, level in sorted(zones.items()):
        for operation, needed in (("file-read-data", READ), ("file-write*", ALL)):
            verdict = "allow" if level >= needed else "deny"
            rules.append(f"({verdict} {operation} (subpath {_quoted(path)}))")
    # Rules go by path, so renaming a folder above a zone would carry its files out of it.
    narrow = [path for path, level in zones.items() if level < ALL]
    for folder in sorted({folder for path in narrow for folder in lineage(path)[1:]}):
        rules.append(f"(deny file-write-unlink (literal {_quoted(folder)}))")
    # The loader reads "/", and terminals are made on demand.
    rules.append('(allow file-read-data (literal "/"))')
    rules.append('(allow file-read-data file-write* (subpath "/dev/fd") (regex #"^/dev/ttys"))')
    return "\n".join(rules)


def _quoted(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'

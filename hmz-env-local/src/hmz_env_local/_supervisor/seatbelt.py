"""Enforces the fence on macOS with a `sandbox-exec` profile. The last matching rule wins."""

from __future__ import annotations

import os
import sys

from .paths import path_and_parents
from .zones import ALL, READ

PROGRAM = "/usr/bin/sandbox-exec"


def is_available() -> bool:
    """Return True if a profile can be applied. Profiles do not nest, so inside one it cannot."""
    if sys.platform != "darwin" or not os.path.exists(PROGRAM):
        return False
    import subprocess

    trial = command({"/": READ}, ["/usr/bin/true"])
    null = subprocess.DEVNULL
    return subprocess.call(trial, stdin=null, stdout=null, stderr=null) == 0


def command(zones: dict[str, int], argv: list[str]) -> list[str]:
    return [PROGRAM, "-p", profile(zones), "--", *argv]


def profile(zones: dict[str, int]) -> str:
    rules = ["(version 1)", "(allow default)"]
    for path, level in sorted(zones.items()):
        for operation, needed in (("file-read-data", READ), ("file-write*", ALL)):
            verdict = "allow" if level >= needed else "deny"
            rules.append(f"({verdict} {operation} (subpath {_quoted(path)}))")
    # Forbid renaming a restricted zone's parents: rules match by path, so a rename would move its
    # files out of the zone.
    narrow = [path for path, level in zones.items() if level < ALL]
    for folder in sorted({folder for path in narrow for folder in path_and_parents(path)[1:]}):
        rules.append(f"(deny file-write-unlink (literal {_quoted(folder)}))")
    # ps is setuid, which a sandboxed program may not be. It writes no files.
    rules.append('(allow process-exec (literal "/bin/ps") (with no-sandbox))')
    # The dynamic loader reads "/", and terminal devices are created on demand.
    rules.append('(allow file-read-data (literal "/"))')
    rules.append('(allow file-read-data file-write* (subpath "/dev/fd") (regex #"^/dev/ttys"))')
    return "\n".join(rules)


def _quoted(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'

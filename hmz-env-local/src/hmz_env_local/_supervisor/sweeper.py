"""The sweeper: it waits beside hmz, and after a run ends what the flow itself started.

Those are hmz's children, not a keeper's, so they are known by a variable that they inherit.
"""

from __future__ import annotations

import os
import select
import signal
import time
from contextlib import suppress

from . import tree

SWEEP, SWEEP_AND_EXIT = b"s", b"x"

_TICK_SECONDS = 0.5
_GRACE_SECONDS = 1.0


def serve(name: str, value: str, parent: int, pipe: int) -> None:
    """Sweep when told to on stdin, and once it closes or `parent` dies. There, it is fd `pipe`."""
    marked, order = _Marked(name, value, parent, pipe), SWEEP
    while order == SWEEP:
        order = _next_order(parent)
        _sweep(marked)
        with suppress(OSError):
            os.write(1, b".")
    os._exit(0)


def _next_order(parent: int) -> bytes:
    # A flow's own fork would keep the pipe open after hmz has died.
    while os.getppid() == parent:
        if select.select([0], [], [], _TICK_SECONDS)[0]:
            return os.read(0, 1)
    return SWEEP_AND_EXIT


def _sweep(marked: _Marked) -> None:
    found = marked.find()
    if found:
        for pid in found:
            tree.send_signal(pid, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        while marked.find() and time.monotonic() < deadline:
            time.sleep(0.02)
        tree.kill_until(lambda: not marked.find(), marked.find)


class _Marked:
    """Processes in which `name` is `value`, forks of hmz, and all that descends from either.

    One in which it has another value answers to someone else, and so do its descendants.
    """

    def __init__(self, name: str, value: str, parent: int, pipe: int) -> None:
        self._any_mark = f"{name}=".encode()
        self._our_mark = f"{name}={value}".encode()
        self._parent = parent
        self._pipe = pipe
        self._since = tree.birth(parent)
        self._found: set[int] = set()

    def find(self) -> set[int]:
        parents, descriptions = tree.survey(self._since)
        roots = []
        for pid, text in descriptions.items():
            if pid in (self._parent, os.getpid()):
                del parents[pid]
            # What was found stays so when its parent has died.
            elif self._our_mark in text or pid in self._found or self._is_fork(pid):
                roots.append(pid)
            elif self._any_mark in text:
                del parents[pid]
        self._found = {*roots, *tree.below(roots, parents)}
        return self._found

    def _is_fork(self, pid: int) -> bool:
        """A fork shows only the variables that hmz was started with, but it holds hmz's files."""
        with suppress(OSError):
            return os.readlink(f"/proc/{pid}/fd/{self._pipe}") == os.readlink("/proc/self/fd/0")
        return False

"""The orphan killer: after a run, it stops the processes that the flow started directly.

Those are children of hmz, not of a subreaper, so it finds them by an inherited variable.
"""

from __future__ import annotations

import os
import select
import signal
import time
from contextlib import suppress

from . import process_tree

KILL, KILL_AND_EXIT = b"s", b"x"
STAYING, EXITING = b".", b"!"

_TICK_SECONDS = 0.5
_GRACE_SECONDS = 1.0


def serve(name: str, value: str, parent: int, pipe: int) -> None:
    """Kill marked processes on each command from stdin, and when stdin closes or `parent` dies.

    A process is marked if its variable `name` is `value`. `pipe` is the descriptor number, in
    `parent`, of the other end of stdin.
    """
    marked, reply = _MarkedProcesses(name, value, parent, pipe), STAYING
    while reply == STAYING:
        command = _next_command(parent)
        found_any = _kill_all(marked)
        # If there were more after the last run, a thread is still starting them: outlive it.
        reply = STAYING if command == KILL or (command == KILL_AND_EXIT and found_any) else EXITING
        with suppress(OSError):
            os.write(1, reply)
    os._exit(0)


def _next_command(parent: int) -> bytes:
    # Check the parent too: a fork made by a flow keeps stdin open after hmz dies.
    while os.getppid() == parent:
        if select.select([0], [], [], _TICK_SECONDS)[0]:
            return os.read(0, 1)
    return b""


def _kill_all(marked: _MarkedProcesses) -> bool:
    """Stop the marked processes. Return True if there were any."""
    found = marked.find()
    if found:
        for pid in found:
            process_tree.send_signal(pid, signal.SIGTERM)
        deadline = time.monotonic() + _GRACE_SECONDS
        while marked.find() and time.monotonic() < deadline:
            time.sleep(0.02)
        process_tree.kill_until(lambda: not marked.find(), marked.find)
    return bool(found)


class _MarkedProcesses:
    """Finds processes whose variable `name` is `value`, forks of hmz, and their descendants.

    A process with another value belongs to someone else, so it and its descendants are skipped.
    """

    def __init__(self, name: str, value: str, parent: int, pipe: int) -> None:
        self._any_mark = f"{name}=".encode()
        self._our_mark = f"{name}={value}".encode()
        self._parent = parent
        self._pipe = pipe
        self._since = process_tree.start_time(parent)
        self._found: set[int] = set()

    def find(self) -> set[int]:
        parents, environments = process_tree.list_processes(self._since)
        roots = []
        for pid, text in environments.items():
            if pid in (self._parent, os.getpid()):
                del parents[pid]
            # Remember earlier matches, which may since have lost their marked parent.
            elif self._our_mark in text or pid in self._found or self._is_fork(pid):
                roots.append(pid)
            elif self._any_mark in text:
                del parents[pid]
        self._found = {*roots, *process_tree.descendants_of(roots, parents)}
        return self._found

    def _is_fork(self, pid: int) -> bool:
        """Return True if `pid` is a fork of hmz, which shows by its holding hmz's pipe.

        The variable is no help: /proc shows only the variables that hmz was started with.
        """
        with suppress(OSError):
            return os.readlink(f"/proc/{pid}/fd/{self._pipe}") == os.readlink("/proc/self/fd/0")
        return False

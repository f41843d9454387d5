"""Finds and kills the descendants of this process."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable

IS_LINUX = sys.platform == "linux"
LIBC = ctypes.CDLL(None, use_errno=True)

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
# Fields of /proc/PID/stat, counted from the one after the name.
_STATE, _PARENT, _START_TIME = 0, 1, 19
# Pauses between kill attempts. A process that outlasts them (another user's, or one stuck in the
# kernel) is left alone.
_KILL_PAUSES = (0.001, 0.002, 0.005, *[0.01] * 20, *[0.1] * 18)


def prctl(option: int, value: int) -> bool:
    return IS_LINUX and LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))) == 0


def syscall(*arguments: int | bytes | None) -> int:
    return checked(
        LIBC.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    )


def checked(result: int) -> int:
    """Return a C function's result, or raise the `OSError` that it reported."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def adopt_orphans() -> bool:
    """Make this process adopt its orphaned descendants. Return False if unsupported."""
    return prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def descendants(excluding: Collection[int] = ()) -> list[int]:
    """Return this process's descendants, except those in `excluding` and their descendants."""
    parents = (
        {pid: int(row[_PARENT]) for pid, row in _statuses()} if IS_LINUX else list_processes()[0]
    )
    return descendants_of(
        [os.getpid()], {pid: parents[pid] for pid in parents if pid not in excluding}
    )


def marked(marker: str, session: int = -1) -> list[int]:
    """Return descendants, processes in `session` or with the variable `marker`, and theirs.

    This finds orphans on systems where they cannot be adopted. The variable alone is not enough:
    macOS hides the variables of system programs such as /bin/sleep.
    """
    parents, environments = list_processes()
    matches = [
        pid
        for pid, text in environments.items()
        if f"{marker}=".encode() in text or _session_of(pid) == session
    ]
    return matches + descendants_of([os.getpid(), *matches], parents)


def _session_of(pid: int) -> int | None:
    # To getsid, 0 means the caller.
    with suppress(OSError):
        return os.getsid(pid) if pid else None
    return None


def reap_children(on_exit: Callable[[int, int], None] = lambda pid, status: None) -> bool:
    """Reap exited children, and return True if no child is left."""
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return True
        if pid == 0:
            return False
        on_exit(pid, -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))


def kill_until(is_done: Callable[[], bool], find: Callable[[], Iterable[int]]) -> None:
    """Kill what `find` returns until `is_done`. Repeat, as a process may fork before it dies."""
    for pause in _KILL_PAUSES:
        if is_done():
            return
        for pid in find():
            send_signal(pid, signal.SIGKILL)
        time.sleep(pause)


def send_signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def descendants_of(roots: list[int], parents: dict[int, int]) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, parent in parents.items():
        children.setdefault(parent, []).append(pid)
    found = list(roots)
    for pid in found:
        found += children.pop(pid, ())
    return found[len(roots) :]


def start_time(pid: int) -> int:
    """Return a process's start time in ticks since boot, or 0 if unknown."""
    status = _status(pid)
    return int(status[_START_TIME]) if status else 0


def list_processes(since: int = 0) -> tuple[dict[int, int], dict[int, bytes]]:
    """Return two maps by pid: each live process's parent, and text containing its variables.

    Processes whose `start_time` is before `since` may be left out.
    """
    if not IS_LINUX:
        return _list_processes_with_ps()
    parents, environments = {}, {}
    for pid, status in _statuses():
        if status[_STATE] != b"Z" and int(status[_START_TIME]) >= since:
            parents[pid], environments[pid] = int(status[_PARENT]), _read_proc(pid, "environ")
    return parents, environments


def _list_processes_with_ps() -> tuple[dict[int, int], dict[int, bytes]]:
    import subprocess

    command = ["/bin/ps", "axeww", "-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "command="]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as ps:
        rows = [line.split(None, 3) for line in ps.communicate()[0].splitlines()]
    rows = [row for row in rows if len(row) == 4 and row[0].isdigit() and int(row[0]) != ps.pid]
    rows = [row for row in rows if not row[2].startswith(b"Z")]
    return {int(row[0]): int(row[1]) for row in rows}, {int(row[0]): row[3] for row in rows}


def _statuses() -> list[tuple[int, list[bytes]]]:
    pids = map(int, filter(str.isdigit, os.listdir("/proc")))
    return [(pid, status) for pid in pids if (status := _status(pid))]


def _status(pid: int) -> list[bytes]:
    return _read_proc(pid, "stat").rpartition(b")")[2].split()


def _read_proc(pid: int, name: str) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", 0) as file:
        return file.read()
    return b""

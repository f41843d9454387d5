"""Finding and killing all that descends from this process."""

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
# A process that is another user's, or is stuck in the kernel, is given up after these pauses.
_PAUSES = (0.001, 0.002, 0.005, *[0.01] * 20, *[0.1] * 18)


def prctl(option: int, value: int) -> bool:
    return IS_LINUX and LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))) == 0


def adopt_orphans() -> bool:
    """Become the parent of every descendant whose own parent dies, where the system can."""
    return prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def descendants(sparing: Collection[int] = ()) -> list[int]:
    """This process's descendants, less those in `sparing` and theirs."""
    parents = _parents_from_proc() if IS_LINUX else _survey()[0]
    return _below([os.getpid()], {pid: parents[pid] for pid in parents if pid not in sparing})


def marked(marker: str) -> list[int]:
    """Without adoption: descendants, processes that have the variable `marker`, and theirs."""
    parents, descriptions = _survey()
    bearers = [pid for pid, text in descriptions.items() if f"{marker}=".encode() in text]
    return bearers + _below([os.getpid(), *bearers], parents)


def is_childless(on_exit: Callable[[int, int], None] = lambda pid, status: None) -> bool:
    """Reap the children that have exited, and say whether that was all of them."""
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return True
        if pid == 0:
            return False
        on_exit(pid, -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))


def kill_until(is_done: Callable[[], bool], find: Callable[[], Iterable[int]]) -> None:
    """Kill in rounds, as a process may fork between being found and being killed."""
    for pause in _PAUSES:
        if is_done():
            return
        for pid in find():
            send_signal(pid, signal.SIGKILL)
        time.sleep(pause)


def send_signal(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _below(roots: list[int], parents: dict[int, int]) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, parent in parents.items():
        children.setdefault(parent, []).append(pid)
    found = list(roots)
    for pid in found:
        found += children.pop(pid, ())
    return found[len(roots) :]


def _parents_from_proc() -> dict[int, int]:
    parents = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", 0) as file:
            parents[int(name)] = int(file.read().rpartition(b")")[2].split()[1])
    return parents


def _survey() -> tuple[dict[int, int], dict[int, bytes]]:
    """Each process's parent, and its command line followed by its variables."""
    import subprocess

    command = ["/bin/ps", "axeww", "-o", "pid=", "-o", "ppid=", "-o", "command="]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as ps:
        rows = [line.split(None, 2) for line in ps.communicate()[0].splitlines()]
    rows = [row for row in rows if len(row) == 3 and row[0].isdigit() and int(row[0]) != ps.pid]
    return {int(row[0]): int(row[1]) for row in rows}, {int(row[0]): row[2] for row in rows}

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
# Fields of /proc/PID/stat, counted from the one after the name.
_STATE, _PARENT, _BIRTH = 0, 1, 19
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
    parents = {pid: int(row[_PARENT]) for pid, row in _statuses()} if IS_LINUX else survey()[0]
    return below([os.getpid()], {pid: parents[pid] for pid in parents if pid not in sparing})


def marked(marker: str) -> list[int]:
    """Without adoption: descendants, processes that have the variable `marker`, and theirs."""
    parents, descriptions = survey()
    bearers = [pid for pid, text in descriptions.items() if f"{marker}=".encode() in text]
    return bearers + below([os.getpid(), *bearers], parents)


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


def below(roots: list[int], parents: dict[int, int]) -> list[int]:
    children: dict[int, list[int]] = {}
    for pid, parent in parents.items():
        children.setdefault(parent, []).append(pid)
    found = list(roots)
    for pid in found:
        found += children.pop(pid, ())
    return found[len(roots) :]


def birth(pid: int) -> int:
    """When a process started, in ticks since boot. 0 where that is not known."""
    status = _status(pid)
    return int(status[_BIRTH]) if status else 0


def survey(since: int = 0) -> tuple[dict[int, int], dict[int, bytes]]:
    """Each living process's parent, and text that holds its variables.

    Those whose `birth` was before `since` may be left out.
    """
    if not IS_LINUX:
        return _survey_by_ps()
    parents, descriptions = {}, {}
    for pid, status in _statuses():
        if status[_STATE] != b"Z" and int(status[_BIRTH]) >= since:
            parents[pid], descriptions[pid] = int(status[_PARENT]), _read_proc(pid, "environ")
    return parents, descriptions


def _survey_by_ps() -> tuple[dict[int, int], dict[int, bytes]]:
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

"""Finding and ending the processes that a blocked flow has started.

A program that embeds a run has children of its own. So a child counts only if the flow's thread is
waiting for it, or if it has the mark of a process that does nothing but run flows.
"""

import os
import platform
import subprocess
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from hmz._utils.threads import frames_of

_GRACE_SECONDS, _POLL_SECONDS = 1.0, 0.01
_POPEN_WAITS = (subprocess.Popen.wait.__code__, subprocess.Popen.communicate.__code__)
# The numbers of Linux's system calls. The other 64-bit architectures share one table.
_READ, _WAIT4 = ("0", "61") if platform.machine() == "x86_64" else ("63", "260")


def awaited_by(thread: threading.Thread) -> list[psutil.Process]:
    """Return the children whose exit or output `thread` is waiting for."""
    for frame in frames_of(thread):
        if frame.f_code in _POPEN_WAITS:
            return [child for child in _children() if child.pid == frame.f_locals["self"].pid]
    # Only Linux says what a thread is waiting for in C code, such as `os.system`.
    with suppress(OSError, ValueError):
        call, argument, *_ = Path(f"/proc/self/task/{thread.native_id}/syscall").read_text().split()
        if call == _WAIT4:
            return [child for child in _children() if child.pid == int(argument, 16)]
        if call == _READ:
            file = os.readlink(f"/proc/self/fd/{int(argument, 16)}")
            if file.startswith("pipe:"):
                return [child for child in _children() if _writes_to(child, file)]
    return []


def marked(variable: str) -> list[psutil.Process]:
    """Return the children that have inherited this process's value of `variable`."""
    found = []
    for child in _children():
        with suppress(psutil.Error):
            if child.environ().get(variable) == os.environ[variable]:
                found.append(child)
    return found


def end(children: Iterable[psutil.Process]) -> None:
    """Send SIGTERM to these and their descendants, and a second later SIGKILL."""
    processes = _with_descendants(children)
    for process in processes:
        with suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + _GRACE_SECONDS
    # Poll, since waiting would take the exit status from whoever started the process.
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    for process in _with_descendants(filter(_is_alive, processes)):
        with suppress(psutil.Error):
            process.kill()


def _children() -> list[psutil.Process]:
    # psutil reads about every process, which takes seconds while a busy flow competes for the GIL.
    if not (lists := list(Path("/proc/self/task").glob("*/children"))):
        return psutil.Process().children()
    found = []
    for file in lists:
        with suppress(OSError):
            for pid in file.read_text().split():
                with suppress(psutil.Error):
                    found.append(psutil.Process(int(pid)))
    return found


def _with_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process, *process.children(recursive=True)]
    return found


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _writes_to(process: psutil.Process, pipe: str) -> bool:
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.readlink(f"/proc/{process.pid}/fd/{descriptor}") == pipe:
                return True
    return False

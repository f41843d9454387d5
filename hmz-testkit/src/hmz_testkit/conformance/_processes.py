"""Watch processes from outside the run that started them."""

import asyncio
import secrets
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

_TIMEOUT_SECONDS = 90
_EXIT_TIMEOUT_SECONDS = 20
_ORPHAN_SCRIPT = """
import os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    os.execv("/bin/sleep", ("sleep", sys.argv[1]))
"""


async def eventually(
    holds: Callable[[], object], what: str, seconds: float = _TIMEOUT_SECONDS
) -> None:
    """Poll until a condition is true.

    Args:
        holds: The condition.
        what: What is being waited for, for the failure's message.
        seconds: The timeout.

    Raises:
        AssertionError: The timeout passed first.
    """
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, f"waited {seconds:g}s for {what}"
        await asyncio.sleep(0.1)


class Sleeper:
    """A ten-minute `sleep` that a test can find in the process table by its unique argument.

    Attributes:
        command: The shell command that runs it in the foreground.
        orphan_command: A shell command that returns at once, leaving it as an orphan that has
            its own process session and ignores SIGTERM.
        as_stray: The older name of `orphan_command`.
    """

    def __init__(self) -> None:
        self._seconds = f"600.{secrets.randbelow(10**9)}"
        # Through `env`, because omp's shell has a `sleep` of its own, which is not a process.
        self.command = f"env sleep {self._seconds}"
        orphan = shlex.join([sys.executable, "-ISc", _ORPHAN_SCRIPT, self._seconds])
        self.orphan_command = self.as_stray = f"{orphan} </dev/null >/dev/null 2>&1"

    @property
    def is_alive(self) -> bool:
        """Whether it is running now."""
        processes = psutil.process_iter(["cmdline"])
        return any(process.info["cmdline"] == ["sleep", self._seconds] for process in processes)

    async def started(self) -> None:
        """Wait until it is running. Raises `AssertionError` after 90 seconds."""
        await eventually(lambda: self.is_alive, "the command to start")

    async def died(self) -> None:
        """Wait until it is gone. Raises `AssertionError` after 20 seconds."""
        await eventually(
            lambda: not self.is_alive, "the command to be ended", _EXIT_TIMEOUT_SECONDS
        )


class ProcessTracker:
    """Fails an `async with` block that leaves a new process running under `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def __aenter__(self) -> None:
        self._earlier_pids = set(psutil.pids())

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            return
        try:
            await eventually(lambda: not self._leaked(), "processes to end", _EXIT_TIMEOUT_SECONDS)
        except AssertionError:
            raise AssertionError(f"left running after the run: {self._leaked()}") from None

    def _leaked(self) -> list[list[str]]:
        return [
            process.info["cmdline"]
            for process in psutil.process_iter(["cwd", "cmdline"])
            if process.pid not in self._earlier_pids
            and Path(process.info["cwd"] or "/").is_relative_to(self._folder)
        ]

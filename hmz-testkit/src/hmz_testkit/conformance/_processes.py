"""Watching processes from outside the run that started them."""

import asyncio
import secrets
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil

_PATIENCE_SECONDS = 90
_DYING_SECONDS = 20
_STRAY = """
import os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    os.execv("/bin/sleep", ("sleep", sys.argv[1]))
"""


async def eventually(
    holds: Callable[[], object], what: str, seconds: float = _PATIENCE_SECONDS
) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, f"waited {seconds:g}s for {what}"
        await asyncio.sleep(0.1)


class Sleeper:
    """A command that lasts ten minutes, and can be told from every other by its argument."""

    def __init__(self) -> None:
        self._seconds = f"600.{secrets.randbelow(10**9)}"
        self.command = f"sleep {self._seconds}"
        stray = shlex.join([sys.executable, "-ISc", _STRAY, self._seconds])
        self.as_stray = f"{stray} </dev/null >/dev/null 2>&1"
        """Returns at once, leaving an orphan in a session of its own that ignores SIGTERM."""

    @property
    def is_alive(self) -> bool:
        found = psutil.process_iter(["cmdline"])
        return any(one.info["cmdline"] == ["sleep", self._seconds] for one in found)

    async def started(self) -> None:
        await eventually(lambda: self.is_alive, "the command to start")

    async def died(self) -> None:
        await eventually(lambda: not self.is_alive, "the command to be ended", _DYING_SECONDS)


class Census:
    """Notices processes that start to work under a folder after it is made."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._before = set(psutil.pids())

    async def check_none_left(self) -> None:
        try:
            await eventually(lambda: not self._newcomers(), "processes to end", _DYING_SECONDS)
        except AssertionError:
            raise AssertionError(f"left running after the run: {self._newcomers()}") from None

    def _newcomers(self) -> list[list[str]]:
        return [
            one.info["cmdline"]
            for one in psutil.process_iter(["cwd", "cmdline"])
            if one.pid not in self._before
            and Path(one.info["cwd"] or "/").is_relative_to(self._folder)
        ]

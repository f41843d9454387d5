"""How another process finds the one that holds a run, and has it stop that run."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path

from hmz.flows import InputError

_LOOK_SECONDS = 0.25


class Signature:
    """Files beside a run's record, which its holder removes. The record's lock names no one."""

    def __init__(self, record: Path) -> None:
        self._run = record.stem
        self._holder = record.with_suffix(".pid")
        self._request = record.with_suffix(".stop")

    def sign(self, *, owns_signals: bool) -> None:
        with suppress(OSError):
            self._request.unlink(missing_ok=True)
            manner = "signal" if owns_signals else "request"
            self._holder.write_text(f"{os.uname().nodename} {os.getpid()} {manner}")

    def remove(self) -> None:
        self._holder.unlink(missing_ok=True)
        self._request.unlink(missing_ok=True)

    def ask_to_stop(self) -> None:
        """A program that does more than this run gets a request first, since a signal ends it."""
        try:
            host, pid, manner = self._holder.read_text().split()
            if manner == "request" and not self._request.exists():
                self._request.touch()
                return
            if host == os.uname().nodename:
                os.kill(int(pid), signal.SIGTERM)
                return
        except (OSError, ValueError):
            raise InputError(f"run {self._run} is just starting or ending: try again") from None
        raise InputError(f"run {self._run} is going on {host}: stop it there")

    async def until_requested(self) -> None:
        while not os.path.exists(self._request):
            await asyncio.sleep(_LOOK_SECONDS)

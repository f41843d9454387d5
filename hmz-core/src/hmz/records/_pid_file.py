"""Finding the process of a live run, and asking it to stop."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path

from hmz.flows import InputError

CHECKOUTS_SUFFIX = ".checkouts"
_POLL_SECONDS = 0.25


class PidFile:
    """The pid, stop-request and checkouts files of a live run. flock does not expose its owner."""

    def __init__(self, record: Path) -> None:
        self._run = record.stem
        self._path = record.with_suffix(".pid")
        self._stop_request = record.with_suffix(".stop")
        self._checkouts = record.with_suffix(CHECKOUTS_SUFFIX)

    def write(self, *, handles_signals: bool) -> None:
        """Name this process, and say whether a signal or a request file stops its run."""
        with suppress(OSError):
            self._stop_request.unlink(missing_ok=True)
            stop_by = "signal" if handles_signals else "request"
            self._path.write_text(f"{os.uname().nodename} {os.getpid()} {stop_by}")

    def remove(self) -> None:
        for path in (self._path, self._stop_request, self._checkouts):
            path.unlink(missing_ok=True)

    def request_stop(self) -> None:
        """Send SIGTERM. A program that only embeds the run gets a request file the first time."""
        try:
            host, pid, stop_by = self._path.read_text().split()
            if stop_by == "request" and not self._stop_request.exists():
                self._stop_request.touch()
                return
            if host == os.uname().nodename:
                os.kill(int(pid), signal.SIGTERM)
                return
        except (OSError, ValueError):
            raise InputError(f"run {self._run} is just starting or ending: try again") from None
        raise InputError(f"run {self._run} is running on {host}: stop it there")

    @property
    def is_stop_requested(self) -> bool:
        return os.path.exists(self._stop_request)

    async def wait_for_stop_request(self) -> None:
        while not self.is_stop_requested:
            await asyncio.sleep(_POLL_SECONDS)

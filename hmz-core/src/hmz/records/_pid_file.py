"""Finding the process of a live run, and asking it to stop."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path

from hmz.flows import InputError
from hmz.records._agent_processes import is_agent_process

CHECKOUTS_SUFFIX = ".checkouts"
SOCKET_SUFFIX = ".sock"
NOT_THE_USER = "only the user can control a run: an agent, or a command that a flow runs, cannot"
_POLL_SECONDS = 0.25


class PidFile:
    """The pid of a live run, which flock does not expose, and the files that last as long."""

    def __init__(self, record: Path) -> None:
        self.record = record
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
        socket = self.record.with_suffix(SOCKET_SUFFIX)
        for path in (self._path, self._stop_request, self._checkouts, socket):
            path.unlink(missing_ok=True)

    def request_stop(self) -> None:
        """Send SIGTERM. A program that only embeds the run gets a request file the first time."""
        try:
            host, pid, stop_by = self._path.read_text().split()
            is_here = host == os.uname().nodename
            if is_here and is_agent_process(os.getpid(), beside=int(pid)):
                os.kill(int(pid), 0)  # Raises if it only seemed so because the run has ended.
                raise InputError(NOT_THE_USER)
            if stop_by == "request" and not self._stop_request.exists():
                self._stop_request.touch()
                return
            if is_here:
                os.kill(int(pid), signal.SIGTERM)
                return
        except InputError:
            raise
        except PermissionError:
            raise InputError(NOT_THE_USER) from None
        except (OSError, ValueError):
            raise InputError(f"run {self._run} is just starting or ending: try again") from None
        raise InputError(f"run {self._run} is running on {host}: stop it there")

    def note_stop_signal(self) -> None:
        """Leave a request file for a signal too, so that other processes can see it was sent."""
        if self._path.exists():
            with suppress(OSError):
                self._stop_request.touch()

    @property
    def is_stop_requested(self) -> bool:
        return os.path.exists(self._stop_request)

    async def wait_for_stop_request(self) -> None:
        while not self.is_stop_requested:
            await asyncio.sleep(_POLL_SECONDS)

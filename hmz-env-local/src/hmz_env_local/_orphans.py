"""Starts and controls the orphan killer, in an hmz process that exists only to run flows."""

import atexit
import logging
import os
import select
import subprocess
import sys
import threading
from functools import cache

from hmz.flows.errors import EnvUnavailable
from hmz.plugins import RUN_MARK, is_process_marked
from hmz_env_local._supervisor.orphan_killer import EXITING, KILL, KILL_AND_EXIT

log = logging.getLogger("hmz.env.local")

# Import the module by its folder, so that it loads only the standard library.
_BOOTSTRAP = (
    "import sys;sys.path.append(sys.argv[2]);from _supervisor.orphan_killer import serve;"
    "serve(*sys.argv[3:5],*map(int,sys.argv[5:]))"
)
_KILL_TIMEOUT_SECONDS = 5.0


class OrphanKiller:
    """Kills a flow's leftover processes when the last active run ends, and when hmz exits."""

    def __init__(self, mark: str) -> None:
        self._owner_pid = os.getpid()
        self._runs = 0
        self._lock = threading.Lock()
        commands, self._commands = os.pipe()
        self._acks, acks = os.pipe()
        arguments = (
            os.path.dirname(__file__),
            RUN_MARK,
            mark,
            str(self._owner_pid),
            str(self._commands),
        )
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, "hmz-orphan-killer", *arguments],
                stdin=commands,
                stdout=acks,
                cwd="/",
                env={**os.environ, RUN_MARK: ""},
                start_new_session=True,
            )
        except OSError as error:
            os.close(self._commands)
            os.close(self._acks)
            raise EnvUnavailable(f"cannot run {sys.executable}: {error}") from None
        finally:
            os.close(commands)
            os.close(acks)
        log.debug("started the orphan killer (pid %d)", self._process.pid)
        atexit.register(self._shut_down)

    def run_started(self) -> None:
        with self._lock:
            self._runs += 1

    def run_ended(self) -> None:
        """Count a run as ended. If it was the last, block until its processes are gone."""
        with self._lock:
            self._runs -= 1
            if not self._runs:
                self._request(KILL)

    def _request(self, command: bytes) -> bytes:
        """Send a command, and return the reply, or nothing if none comes."""
        try:
            os.write(self._commands, command)
            poller = select.poll()
            poller.register(self._acks, select.POLLIN)
            if poller.poll(_KILL_TIMEOUT_SECONDS * 1000):
                return os.read(self._acks, 1)
            log.debug("the orphan killer did not finish in %gs", _KILL_TIMEOUT_SECONDS)
        except OSError as error:
            log.debug("cannot reach the orphan killer: %s", error)
        return b""

    def _shut_down(self) -> None:
        # Forks inherit this atexit handler, and must not run it.
        if os.getpid() == self._owner_pid and self._request(KILL_AND_EXIT) == EXITING:
            try:
                self._process.wait(_KILL_TIMEOUT_SECONDS)
            except (OSError, subprocess.TimeoutExpired) as error:
                log.debug("the orphan killer did not exit cleanly: %s", error)


_orphan_killer_for = cache(OrphanKiller)


def get_orphan_killer() -> OrphanKiller | None:
    """Return the orphan killer, starting it if needed, or None if this process set no mark.

    An inherited mark belongs to an outer run, which has its own orphan killer.
    """
    return _orphan_killer_for(os.environ[RUN_MARK]) if is_process_marked() else None

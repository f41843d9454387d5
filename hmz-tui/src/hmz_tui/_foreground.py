"""Running the prompt in a child of the process that the shell waits for.

A run lives in the prompt's process. To detach the run, that process stays, and only its
parent exits, which gives the user their shell back.
"""

import os
import signal
from contextlib import suppress
from typing import NoReturn

from hmz_tui._threads import start_thread

_FORWARDED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_RELEASE = signal.SIGUSR1
_AWAITED = {*_FORWARDED, _RELEASE, signal.SIGCHLD}


class ForegroundParent:
    """Forks, and returns only in the child. Create it before any thread has started."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._is_released = False
        closed_at_exit, held_open = os.pipe()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        if child := os.fork():
            _wait_for(child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(held_open)
        start_thread(lambda: self._die_with_parent(closed_at_exit))

    def release(self) -> None:
        """Leave the terminal's session, and let the parent exit with status 0."""
        self._is_released = True
        os.setsid()
        with suppress(ProcessLookupError):
            os.kill(self._pid, _RELEASE)

    def _die_with_parent(self, pipe: int) -> None:
        """SIGKILL is the one way to end the prompt that the parent cannot pass on."""
        os.read(pipe, 1)
        if not self._is_released:
            os.kill(os.getpid(), signal.SIGKILL)


def _wait_for(child: int) -> NoReturn:
    # A signal whose action is to ignore it may be dropped even while it is blocked.
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        exited, status = os.waitpid(child, os.WNOHANG)
        if exited:
            code = os.waitstatus_to_exitcode(status)
            os._exit(code if code >= 0 else 128 - code)
        number = signal.sigwait(_AWAITED)
        if number == _RELEASE:
            os._exit(0)
        if number in _FORWARDED:
            os.kill(child, number)

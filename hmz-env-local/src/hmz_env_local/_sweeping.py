"""Having a sweeper end what a flow starts itself, where this process exists only for its runs."""

import atexit
import os
import select
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache

from hmz.flows.errors import EnvUnavailable
from hmz.plugins import RUN_MARK
from hmz_env_local._supervisor.sweeper import SWEEP, SWEEP_AND_EXIT

# Imported from its folder, so that it takes in nothing but the standard library.
_BOOTSTRAP = (
    "import sys;sys.path.append(sys.argv[2]);from _supervisor.sweeper import serve;"
    "serve(*sys.argv[3:5],*map(int,sys.argv[5:]))"
)
_SWEEP_SECONDS = 5.0


class Sweeper:
    """It sweeps when the last run going has ended, and when this process does."""

    def __init__(self, mark: str) -> None:
        self._hmz = os.getpid()
        self._runs = 0
        self._lock = threading.Lock()
        orders, self._orders = os.pipe()
        self._answers, answers = os.pipe()
        told = (os.path.dirname(__file__), RUN_MARK, mark, str(self._hmz), str(self._orders))
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, "hmz-sweeper", *told],
                stdin=orders,
                stdout=answers,
                cwd="/",
                env={**os.environ, RUN_MARK: ""},
                start_new_session=True,
            )
        except OSError as error:
            os.close(self._orders)
            os.close(self._answers)
            raise EnvUnavailable(f"cannot run {sys.executable}: {error}") from None
        finally:
            os.close(orders)
            os.close(answers)
        atexit.register(self._part)

    def run_began(self) -> None:
        with self._lock:
            self._runs += 1

    def run_ended(self) -> None:
        """It blocks until what the run left is gone."""
        with self._lock, suppress(OSError):
            self._runs -= 1
            if not self._runs:
                os.write(self._orders, SWEEP)
                answered = select.poll()
                answered.register(self._answers, select.POLLIN)
                if answered.poll(_SWEEP_SECONDS * 1000):
                    os.read(self._answers, 1)

    def _part(self) -> None:
        # A fork inherits this handler.
        if os.getpid() == self._hmz:
            with suppress(OSError, subprocess.TimeoutExpired):
                os.write(self._orders, SWEEP_AND_EXIT)
                self._process.wait(_SWEEP_SECONDS)


_sweeper_for = cache(Sweeper)


def own_sweeper() -> Sweeper | None:
    """A mark that was only inherited is an outer run's, and is left to it."""
    mark = os.environ.get(RUN_MARK, "")
    return _sweeper_for(mark) if mark.startswith(f"{os.getpid()}-") else None

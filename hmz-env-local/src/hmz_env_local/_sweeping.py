"""Having a sweeper end what a flow starts itself, where this process exists only for the run."""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache

from hmz.flows.errors import EnvUnavailable
from hmz.plugins import RUN_MARK

# Imported from its folder, so that it takes in nothing but the standard library.
_BOOTSTRAP = (
    "import sys;sys.path.append(sys.argv[2]);from _supervisor.sweeper import serve;"
    "serve(*sys.argv[3:5],*map(int,sys.argv[5:]))"
)
_PARTING_SECONDS = 5.0


def sweep_at_exit() -> None:
    """A mark that was only inherited is an outer run's, and is left to it."""
    mark = os.environ.get(RUN_MARK, "")
    if mark.startswith(f"{os.getpid()}-"):
        _start_sweeper(mark)


@cache
def _start_sweeper(mark: str) -> None:
    hmz, (reader, writer) = os.getpid(), os.pipe()
    arguments = ("hmz-sweeper", os.path.dirname(__file__), RUN_MARK, mark, str(hmz), str(writer))
    try:
        sweeper = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, *arguments],
            stdin=reader,
            stdout=subprocess.DEVNULL,
            cwd="/",
            env={**os.environ, RUN_MARK: ""},
            start_new_session=True,
        )
    except OSError as error:
        os.close(writer)
        raise EnvUnavailable(f"cannot run {sys.executable}: {error}") from None
    finally:
        os.close(reader)

    @atexit.register
    def sweep() -> None:
        # A fork inherits this handler.
        if os.getpid() == hmz:
            with suppress(OSError, subprocess.TimeoutExpired):
                os.write(writer, b".")
                sweeper.wait(_PARTING_SECONDS)

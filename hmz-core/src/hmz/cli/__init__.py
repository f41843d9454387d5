"""The `hmz` command, and the two ways it shows a run: as a transcript and as JSON lines."""

import gc
import os
import threading
from collections.abc import Sequence

__all__ = ["main"]

_EXIT_SECONDS = 2


def main(arguments: Sequence[str] | None = None) -> None:
    # What is imported lives until the exit, so the collector would only walk it again and again.
    gc.disable()
    try:
        from hmz.cli._main import dispatch
    finally:
        gc.freeze()
        gc.enable()
    try:
        dispatch(arguments)
    except SystemExit as exit:
        if arguments is None and isinstance(exit.code, int) and exit.code:
            # Python would wait for any thread that a stopped flow left at work.
            deadline = threading.Timer(_EXIT_SECONDS, os._exit, [exit.code])
            deadline.daemon = True
            deadline.start()
        raise

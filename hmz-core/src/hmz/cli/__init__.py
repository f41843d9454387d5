"""The `hmz` command."""

import gc
import os
import threading
from collections.abc import Sequence

__all__ = ["main"]

_EXIT_TIMEOUT_SECONDS = 2


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `hmz` command.

    Args:
        arguments: The command line, without the program's name. Defaults to `sys.argv[1:]`.

    Raises:
        SystemExit: With the command's exit status.
    """
    # Imported objects live until exit, so collecting garbage while importing only wastes time.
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
            # Without a deadline, Python would wait for any thread that a stopped flow left running.
            deadline = threading.Timer(_EXIT_TIMEOUT_SECONDS, os._exit, [exit.code])
            deadline.daemon = True
            deadline.start()
        raise

"""The `hmz` command."""

import gc
from collections.abc import Sequence

from hmz._utils.exiting import exit_soon

__all__ = ["main"]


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
            exit_soon(exit.code)
        raise

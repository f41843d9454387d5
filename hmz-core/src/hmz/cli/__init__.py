"""The `hmz` command, and the two ways it shows a run: as a transcript and as JSON lines."""

import gc
from collections.abc import Sequence

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    # What is imported lives until the exit, so the collector would only walk it again and again.
    gc.disable()
    try:
        from hmz.cli._main import dispatch
    finally:
        gc.freeze()
        gc.enable()
    dispatch(arguments)

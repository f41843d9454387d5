"""The `hmz` command, and the two ways it shows a run: as a transcript and as JSON lines."""

from hmz.cli._main import main

__all__ = ["main"]

"""Reserving the terminal for Textual, so that child processes cannot use it."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from hmz_tui._threads import start_thread

_MAX_LINE_LENGTH = 64 * 1024


class _HangupSafeFile(io.FileIO):
    def write(self, data: Any, /) -> int:
        # After a hangup, an error would kill Textual's writer thread, and the app would hang.
        with suppress(OSError):
            return super().write(data)
        return len(data)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def reserved_terminal(on_child_line: Callable[[str], None]) -> Iterator[Callable[[str], None]]:
    """Redirect the standard descriptors, so that children cannot read keys or draw on the screen.

    Their output goes to `on_child_line`. Yields a function that prints to the terminal.
    """
    with ExitStack() as stack:
        keys = stack.enter_context(open(os.dup(0)))
        writer = io.BufferedWriter(_HangupSafeFile(os.dup(1), "w"))
        screen = stack.enter_context(io.TextIOWrapper(writer, "utf-8", errors="replace"))
        pipe_output, pipe_input = os.pipe()
        devnull = os.open(os.devnull, os.O_RDONLY)
        for number, replacement in ((0, devnull), (1, pipe_input), (2, pipe_input)):
            original = os.dup(number)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, number)
            os.dup2(replacement, number)
        os.close(devnull)
        os.close(pipe_input)
        # Textual finds the terminal by these names.
        for name, file in (("__stdin__", keys), ("__stdout__", screen), ("__stderr__", screen)):
            stack.callback(setattr, sys, name, getattr(sys, name))
            setattr(sys, name, file)
        start_thread(lambda: _forward_lines(pipe_output, on_child_line))
        yield lambda text: print(text, file=screen, flush=True)


def _forward_lines(descriptor: int, on_line: Callable[[str], None]) -> None:
    with open(descriptor, encoding="utf-8", errors="replace") as pipe:
        while line := pipe.readline(_MAX_LINE_LENGTH):
            on_line(line.removesuffix("\n"))

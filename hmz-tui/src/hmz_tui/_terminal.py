"""Keeping the terminal for the screen alone."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from hmz_tui._threads import on_a_thread

_LONGEST_READ = 64 * 1024


class _Terminal(io.FileIO):
    def write(self, data: Any, /) -> int:
        # After a hangup, an error would end Textual's writer and leave the app waiting for it.
        with suppress(OSError):
            return super().write(data)
        return len(data)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def reserved_terminal(on_stray_line: Callable[[str], None]) -> Iterator[Callable[[str], None]]:
    """Meanwhile, a flow's child processes can neither take keys nor write over the screen.

    What they write goes to `on_stray_line`. Gives a function that prints to the terminal.
    """
    with ExitStack() as stack:
        keys = stack.enter_context(open(os.dup(0)))
        writer = io.BufferedWriter(_Terminal(os.dup(1), "w"))
        screen = stack.enter_context(io.TextIOWrapper(writer, "utf-8", errors="replace"))
        strays, stray_input = os.pipe()
        nothing = os.open(os.devnull, os.O_RDONLY)
        for number, stand_in in ((0, nothing), (1, stray_input), (2, stray_input)):
            kept = os.dup(number)
            stack.callback(os.close, kept)
            stack.callback(os.dup2, kept, number)
            os.dup2(stand_in, number)
        os.close(nothing)
        os.close(stray_input)
        # Textual finds the terminal by these names.
        for name, file in (("__stdin__", keys), ("__stdout__", screen), ("__stderr__", screen)):
            stack.callback(setattr, sys, name, getattr(sys, name))
            setattr(sys, name, file)
        on_a_thread(lambda: _relay(strays, on_stray_line))
        yield lambda text: print(text, file=screen, flush=True)


def _relay(descriptor: int, on_line: Callable[[str], None]) -> None:
    with open(descriptor, encoding="utf-8", errors="replace") as pipe:
        while line := pipe.readline(_LONGEST_READ):
            on_line(line.removesuffix("\n"))

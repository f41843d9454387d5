"""Writing lines to a terminal or a pipe. Whatever they hold stays text."""

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, TextIO

import typer

from hmz.plugins import inert
from hmz.sdk.display import Style, brief

JsonFlag = Annotated[bool, typer.Option("--json", help="Write JSON.")]

_CODES: dict[Style, str] = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33"}


class Output:
    """One of the standard streams. Once its reader has gone, `on_closed` is called, once."""

    def __init__(self, file: TextIO, on_closed: Callable[[], None] = lambda: None) -> None:
        self.is_terminal = file.isatty() and os.environ.get("TERM") != "dumb"
        self.is_closed = False
        self.on_closed = on_closed
        self._file = file
        self._has_colour = self.is_terminal and not os.environ.get("NO_COLOR")

    @property
    def width(self) -> int:
        try:
            return os.get_terminal_size(self._file.fileno()).columns or 80
        except (OSError, ValueError):
            return 80

    def paint(self, text: str, style: Style) -> str:
        text = inert(text)
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style and self._has_colour else text

    def line(self, text: str = "", style: Style = "") -> None:
        self.write(f"{self.paint(text, style)}\n")

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        """Columns under a heading. The last is cut to fit a terminal."""
        cells = [[" ".join(inert(cell).split()) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        width = self.width if self.is_terminal else None
        room = width and max(width - sum(widths[:-1]) - 2 * len(widths), 20)
        lines = [
            "  ".join(
                [*map(str.ljust, row[:-1], widths), brief(row[-1], room) if room else row[-1]]
            ).rstrip()
            for row in cells
        ]
        self.line(lines[0], "bold")
        self.write("".join(f"{line}\n" for line in lines[1:]))

    def json(self, value: object) -> None:
        self.write(json.dumps(value, default=str) + "\n")

    def write(self, raw: str) -> None:
        if self.is_closed:
            return
        try:
            self._file.write(raw)
            self._file.flush()
        except OSError:
            self.is_closed = True
            # Or Python would complain of the same pipe again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._file.fileno())
            self.on_closed()


def complain(command: str, problem: object) -> None:
    Output(sys.stderr).line(f"{command}: error: {problem}", "red")


@contextmanager
def prints_aside() -> Iterator[None]:
    """Send what a flow prints while it is imported, and warnings, to stderr as plain lines."""
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: Output(sys.stderr).line(f"! {message}")
        yield

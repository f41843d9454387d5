"""Writing lines to a terminal or a pipe. Whatever they hold stays text."""

import asyncio
import json
import os
import select
import stat
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, TextIO

import typer

from hmz.plugins import strip_control_codes
from hmz.sdk.display import Style, brief

JsonFlag = Annotated[bool, typer.Option("--json", help="Write JSON.")]

_BACKLOG_BYTES = 16 * 1024 * 1024
_RETRY_SECONDS = 0.01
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
        text = strip_control_codes(text)
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if style and self._has_colour else text

    def line(self, text: str = "", style: Style = "") -> None:
        self.write(f"{self.paint(text, style)}\n")

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        """Columns under a heading. The last is cut to fit a terminal."""
        cells = [
            [
                cell if cell.isprintable() else " ".join(strip_control_codes(cell).split())
                for cell in row
            ]
            for row in rows
        ]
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
            self._send(raw)
        except OSError:
            self.is_closed = True
            # Or Python would complain of the same pipe again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._file.fileno())
            self.on_closed()

    def _send(self, raw: str) -> None:
        self._file.write(raw)
        self._file.flush()


class UnhurriedOutput(Output):
    """For a live run, whose deadlines must not wait on a reader that has paused."""

    def __init__(self, file: TextIO) -> None:
        super().__init__(file)
        self._backlog = bytearray()
        self._retry: asyncio.TimerHandle | None = None
        try:
            mode = os.fstat(file.fileno()).st_mode
            self._may_stall = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or file.isatty()
        except OSError:
            self._may_stall = False

    def finish(self) -> None:
        """Wait for the reader to take the rest."""
        self._may_stall = False
        self.write("")

    def _send(self, raw: str) -> None:
        if not (self._may_stall or self._backlog):
            super()._send(raw)
            return
        self._backlog += raw.encode(self._file.encoding, "replace")
        descriptor = self._file.fileno()
        while self._backlog:
            can_wait = self._may_stall and len(self._backlog) < _BACKLOG_BYTES
            if not select.select([], [descriptor], [], 0 if can_wait else None)[1]:
                if self._retry is not None:
                    self._retry.cancel()
                self._retry = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self.write, "")
                return
            del self._backlog[: os.write(descriptor, self._backlog[: select.PIPE_BUF])]


def complain(command: str, problem: object) -> None:
    Output(sys.stderr).line(f"{command}: error: {problem}", "red")


@contextmanager
def prints_aside() -> Iterator[None]:
    """Send what a flow prints while it is imported, and warnings, to stderr as plain lines."""
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: Output(sys.stderr).line(f"! {message}")
        yield

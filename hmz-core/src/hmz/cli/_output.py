"""Writing to a terminal or a pipe. Text is never read as markup, and control codes are removed."""

from __future__ import annotations

import asyncio
import json
import os
import select
import stat
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, TextIO, cast

import typer

from hmz.plugins import strip_control_codes
from hmz.sdk.display import Style, format_table
from hmz.sdk.display._tables import single_line

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_MAX_BACKLOG_BYTES = 16 * 1024 * 1024
_RETRY_SECONDS = 0.01
_BATCH_LINES = 500
# rich.Table takes about 0.6 ms a row, so a longer table is printed as it would be to a pipe.
_MAX_FITTED_ROWS = 500
_MIN_LAST_COLUMN_WIDTH = 10
_COLUMN_GAP = 2


class Output:
    """A standard stream: styled by rich on a terminal, and plain text anywhere else.

    `on_closed` is called once if the reader goes away. Later writes are dropped.
    """

    def __init__(self, file: TextIO, on_closed: Callable[[], None] = lambda: None) -> None:
        self.is_terminal = file.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
        self.is_closed = False
        self.on_closed = on_closed
        self._file = file
        self._batch: list[tuple[str, Style]] | None = None

    @cached_property
    def console(self) -> Console:
        """The rich console for a terminal. It writes through `write`."""
        from rich.console import Console

        return Console(
            file=cast(TextIO, self),
            force_terminal=True,
            force_interactive=True,
            # rich's own handling of NO_COLOR would keep bold and dim.
            color_system=None if os.environ.get("NO_COLOR") else "standard",
            markup=False,
            emoji=False,
            highlight=False,
        )

    def line(self, text: str = "", style: Style = "") -> None:
        if self._batch is None:
            self.print((text, style))
            return
        self._batch.append((f"{text}\n", style))
        if len(self._batch) >= _BATCH_LINES:
            batch, self._batch = self._batch, []
            self.print(*batch, end="")

    @contextmanager
    def batching_lines(self) -> Iterator[None]:
        """Print what `line` is given many lines at a time, which is much faster."""
        self._batch = []
        try:
            yield
        finally:
            batch, self._batch = self._batch, None
            self.print(*batch, end="")

    def print(self, *spans: tuple[str, Style], end: str = "\n") -> None:
        """Print pieces of text one after another, each in its own style, without wrapping."""
        if self.is_terminal:
            from rich.text import Text

            safe = [(strip_control_codes(text), style) for text, style in spans]
            self.console.print(Text.assemble(*safe), end=end, soft_wrap=True)
        else:
            self.write(strip_control_codes("".join([text for text, _ in spans])) + end)

    def table(self, heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Print a table. On a terminal, the last column is cut to fit."""
        if self.is_terminal and len(rows) <= _MAX_FITTED_ROWS:
            self.console.print(_fitted_table(heading, rows, self.console.width), crop=False)
        else:
            self.write("".join(f"{line}\n" for line in format_table([heading, *rows])))

    def json(self, value: object) -> None:
        self.write(json.dumps(value, default=str) + "\n")

    def write(self, raw: str) -> None:
        """Write `raw` as it is, control codes included."""
        if self.is_closed:
            return
        try:
            self._send(raw)
        except OSError:
            self.is_closed = True
            # Otherwise Python reports the broken pipe again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._file.fileno())
            self.on_closed()

    def flush(self) -> None:
        """Do nothing. rich calls this, but `write` has already sent all that it can."""

    def _send(self, raw: str) -> None:
        self._file.write(raw)
        self._file.flush()


class NonBlockingOutput(Output):
    """Buffers what the reader is not ready for, so that a paused pager cannot stall a run."""

    def __init__(self, file: TextIO) -> None:
        super().__init__(file)
        self._backlog = bytearray()
        self._retry: asyncio.TimerHandle | None = None
        try:
            mode = os.fstat(file.fileno()).st_mode
            self._is_buffering = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or file.isatty()
        except OSError:
            self._is_buffering = False

    def drain(self) -> None:
        """Block until the reader has taken the backlog, and stop buffering."""
        self._is_buffering = False
        self.write("")

    def _send(self, raw: str) -> None:
        if not (self._is_buffering or self._backlog):
            super()._send(raw)
            return
        self._backlog += raw.encode(self._file.encoding, "replace")
        descriptor = self._file.fileno()
        while self._backlog:
            can_defer = self._is_buffering and len(self._backlog) < _MAX_BACKLOG_BYTES
            if not select.select([], [descriptor], [], 0 if can_defer else None)[1]:
                if self._retry is not None:
                    self._retry.cancel()
                self._retry = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self.write, "")
                return
            del self._backlog[: os.write(descriptor, self._backlog[: select.PIPE_BUF])]


def print_error(command: str, error: object) -> None:
    Output(sys.stderr).line(f"{command}: error: {error}", "red")


@contextmanager
def prints_to_stderr() -> Iterator[None]:
    """Send prints and warnings to stderr, so that importing a flow cannot corrupt the output."""
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: Output(sys.stderr).line(f"! {message}")
        yield


def _fitted_table(heading: Sequence[str], rows: Sequence[Sequence[str]], width: int) -> Table:
    from rich.table import Column, Table
    from rich.text import Text

    headers, *body = (
        [Text(single_line(cell), no_wrap=True) for cell in row] for row in (heading, *rows)
    )
    # Only the last column may shrink, because a run's id or a flow's name is useless once cut.
    columns = [Column(header, no_wrap=header is not headers[-1]) for header in headers]
    table = Table(*columns, box=None, padding=(0, _COLUMN_GAP, 0, 0), pad_edge=False)
    for row in body:
        table.add_row(*row)
    # If the others already fill the terminal, overflow it: rich would drop the last column.
    *others, last = (
        max(cell.cell_len for cell in column) for column in zip(headers, *body, strict=True)
    )
    used = sum(others) + _COLUMN_GAP * len(others)
    table.width = used + min(last, max(width - used, _MIN_LAST_COLUMN_WIDTH))
    return table

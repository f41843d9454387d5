"""A bounded, thread-safe buffer of transcript lines, with control codes removed."""

import threading
from collections import deque
from typing import NamedTuple

from hmz.plugins import strip_control_codes

MAX_LINES = 10_000
MAX_LINE_LENGTH = 2_000


class Line(NamedTuple):
    serial: int
    text: str
    style: str
    source: object
    """The key that `Scrollback.lines` filters by."""


class Scrollback:
    def __init__(self) -> None:
        self.written = 0
        self._lines: deque[Line] = deque(maxlen=MAX_LINES)
        self._lock = threading.Lock()

    def write(self, text: str, style: str = "", source: object = None) -> None:
        pieces = [
            line[start : start + MAX_LINE_LENGTH]
            for line in strip_control_codes(text).expandtabs(4).split("\n")
            for start in range(0, len(line) or 1, MAX_LINE_LENGTH)
        ]
        with self._lock:
            for piece in pieces:
                self.written += 1
                self._lines.append(Line(self.written, piece, style, source))

    def gap(self, source: object = None) -> None:
        """Write an empty line, unless the last line is empty."""
        if self._lines and self._lines[-1].text:
            self.write("", source=source)

    def lines(self, source: object = None) -> list[Line]:
        with self._lock:
            snapshot = list(self._lines)
        return snapshot if source is None else [line for line in snapshot if line.source == source]

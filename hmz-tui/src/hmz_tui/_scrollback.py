"""The lines of a transcript: written from any thread, strip_control_codes, and bounded."""

import threading
from collections import deque
from typing import NamedTuple

from hmz.plugins import strip_control_codes

MOST_LINES = 10_000
LONGEST_LINE = 2_000


class Line(NamedTuple):
    serial: int
    text: str
    style: str
    source: object
    """What a filter selects it by."""


class Scrollback:
    def __init__(self) -> None:
        self.written = 0
        self._lines: deque[Line] = deque(maxlen=MOST_LINES)
        self._lock = threading.Lock()

    def write(self, text: str, style: str = "", source: object = None) -> None:
        pieces = [
            line[start : start + LONGEST_LINE]
            for line in strip_control_codes(text).expandtabs(4).split("\n")
            for start in range(0, len(line) or 1, LONGEST_LINE)
        ]
        with self._lock:
            for piece in pieces:
                self.written += 1
                self._lines.append(Line(self.written, piece, style, source))

    def gap(self, source: object = None) -> None:
        """An empty line, unless there is one already."""
        if self._lines and self._lines[-1].text:
            self.write("", source=source)

    def lines(self, source: object = None) -> list[Line]:
        with self._lock:
            kept = list(self._lines)
        return kept if source is None else [line for line in kept if line.source == source]

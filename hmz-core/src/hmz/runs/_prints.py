"""Turning what a flow prints into events, while the rest of the process prints as usual."""

import sys
import threading
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, TextIO

from hmz.flows._runtime import current
from hmz.plugins import events
from hmz.runs._stream import Stream

_LONGEST_LINE = 64 * 1024

_capture: ContextVar["Capture | None"] = ContextVar("hmz_capture", default=None)


class _Stdout:
    """Stands in for `sys.stdout` while any run captures."""

    def __init__(self, real: TextIO) -> None:
        self.real = real
        self.captures: set[Capture] = set()

    def write(self, text: str) -> int:
        capture = _capture.get()
        if capture is not None and capture in self.captures and capture.take(text):
            return len(text)
        return self.real.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)


class Capture:
    """Takes the prints of the task that starts it, and of all that descend from that task."""

    def __init__(self, stream: Stream, *, echo: bool) -> None:
        self._stream = stream
        self._echo = echo
        self._thread = threading.get_ident()
        self._unfinished: dict[int, str] = {}
        self._stdout = sys.stdout if isinstance(sys.stdout, _Stdout) else _Stdout(sys.stdout)
        self._stdout.captures.add(self)
        sys.stdout = self._stdout
        _capture.set(self)

    def take(self, text: str) -> bool:
        """Whether `text` needs to go nowhere else."""
        thread = threading.get_ident()
        if self._stream.is_telling and thread == self._thread:
            return False
        *lines, rest = (self._unfinished.pop(thread, "") + text).split("\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._unfinished[thread] = rest
        for line in lines:
            self._stream.emit(
                events.Printed(call=getattr(current.get(), "number", None), text=line)
            )
        return not self._echo

    def close(self) -> None:
        while self._unfinished:
            self._stream.emit(events.Printed(call=None, text=self._unfinished.popitem()[1]))
        self._stdout.captures.discard(self)
        if not self._stdout.captures and sys.stdout is self._stdout:
            sys.stdout = self._stdout.real

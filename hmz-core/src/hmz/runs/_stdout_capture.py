"""Turning what a flow prints into events, while the rest of the process prints as usual."""

import sys
import threading
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, TextIO

from hmz.flows._runtime import current
from hmz.plugins import events
from hmz.runs._event_bus import EventBus

_MAX_LINE = 64 * 1024

_capture: ContextVar["StdoutCapture | None"] = ContextVar("hmz_capture", default=None)


class _Stdout:
    """Replaces `sys.stdout` while any run is capturing."""

    def __init__(self, real: TextIO) -> None:
        self.real = real
        self.captures: set[StdoutCapture] = set()

    def write(self, text: str) -> int:
        capture = _capture.get()
        if capture is not None and capture in self.captures and capture.consume(text):
            return len(text)
        return self.real.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)


class StdoutCapture:
    """Captures what the current task prints, and the tasks and threads that inherit its context."""

    def __init__(self, bus: EventBus, *, echo: bool) -> None:
        self._bus = bus
        self._echo = echo
        self._thread = threading.get_ident()
        self._partial_lines: dict[int, str] = {}
        self._stdout = sys.stdout if isinstance(sys.stdout, _Stdout) else _Stdout(sys.stdout)
        self._stdout.captures.add(self)
        sys.stdout = self._stdout
        _capture.set(self)

    def consume(self, text: str) -> bool:
        """Emit the complete lines in `text`. Return False if it should reach stdout too."""
        thread = threading.get_ident()
        if self._bus.is_in_observer and thread == self._thread:
            return False
        *lines, rest = (self._partial_lines.pop(thread, "") + text).split("\n")
        if len(rest) > _MAX_LINE:
            lines.append(rest)
        elif rest:
            self._partial_lines[thread] = rest
        for line in lines:
            self._bus.emit(events.Printed(call=getattr(current.get(), "number", None), text=line))
        return not self._echo

    def close(self) -> None:
        while self._partial_lines:
            self._bus.emit(events.Printed(call=None, text=self._partial_lines.popitem()[1]))
        self._stdout.captures.discard(self)
        if not self._stdout.captures and sys.stdout is self._stdout:
            sys.stdout = self._stdout.real

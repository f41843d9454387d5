"""Delivering one run's events to its record and its observers."""

import asyncio
import json
import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import TypeAlias

from hmz.engine import describe
from hmz.flows import RecordError
from hmz.plugins import events
from hmz.records import LateSecrets, Record, Redactor, map_strings, secret_hider

logger = logging.getLogger("hmz.run")

Observer: TypeAlias = Callable[[events.Event], object]

_MAX_TOOL_TEXT = 4000
_MAX_OUTPUT = 2000
# Commands run with the user's own variables, so these may hold secrets that no account has.
_DIAGNOSTIC_FIELDS: dict[type[events.Event], tuple[str, ...]] = {
    events.CommandStarted: ("command",),
    events.CommandEnded: ("error", "stdout", "stderr"),
    events.Logged: ("text",),
    events.CallEnded: ("error", "traceback"),
    events.RunEnded: ("error", "traceback"),
}
# Nothing restores a late secret, so these must stay as they are.
_READ_ON_RESUME = (events.StateWritten, events.Pinned, events.CallStarted)


class EventBus:
    """Redacts each event, records it, then passes it to the observers.

    Events are held back until `start`, so a run that is refused leaves no record.
    """

    def __init__(self, run: str, on_record_error: Callable[[RecordError], None]) -> None:
        self.run = run
        self.record: Record | None = None
        self.redactor = Redactor({})
        self.late_secrets = LateSecrets()
        self.is_in_observer = False
        """Whether an observer is running. What it prints is not the flow's output."""
        self.late_notices: list[str] = []
        """The notices that came after the run's last event."""
        self._observers: dict[Observer, str] = {}
        self._on_record_error = on_record_error
        self._held_back: list[events.Event] | None = []
        self._lock = threading.RLock()
        self._is_closed = False
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    def subscribe(self, observers: Mapping[Observer, str]) -> None:
        """Add observers, each with its name in messages."""
        self._observers.update(observers)

    def start(self, record: Record | None, started: events.RunStarted) -> None:
        """Take over `record`, and emit `started` followed by the events held back."""
        self.record = record
        self._release([started])

    def emit(self, event: events.Event) -> None:
        """Publish an event, from any thread.

        Raises:
            RecordError: A state write could not be recorded. For other events, the run is stopped.
        """
        with self._lock:
            if self._held_back is not None:
                self._held_back.append(event)
                return
            if self._is_closed:
                if isinstance(event, events.Notice):
                    self.late_notices.append(self.redactor.redact(event.text))
                return
            event.run = self.run
            if self.redactor.has_secrets:
                vars(event).update(self.redactor.redact(vars(event)))
            if self.late_secrets and not isinstance(event, _READ_ON_RESUME):
                vars(event).update(self.late_secrets.hide(vars(event)))
            # Truncate after redacting: a secret cut in half would not match.
            if isinstance(event, events.ToolCalled):
                event.input = map_strings(event.input, _truncate)
            elif isinstance(event, events.ToolFinished):
                event.output = _truncate(event.output)
            elif type(event) in _DIAGNOSTIC_FIELDS:
                self._trim_diagnostics(event)
            if not isinstance(event, events.Saying):
                if logger.isEnabledFor(logging.DEBUG):
                    logger.debug("%s", json.dumps(event.to_json(), default=repr))
                self._write(event)
        if not self._observers:
            return
        if threading.get_ident() == self._thread:
            self._notify_observers(event)
        else:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._notify_observers, event)

    def paused(self) -> AbstractContextManager[object]:
        """Return a context in which no other thread can start to emit an event."""
        return self._lock

    def notify_on_this_thread(self) -> None:
        """Call the observers on the calling thread from now on, since the loop's will not."""
        self._thread = threading.get_ident()

    def discard_record(self) -> None:
        with self._lock:
            if self.record is not None:
                self.record.discard()
                self.record = None

    def close(self, ended: events.RunEnded) -> None:
        """Emit the run's last event, and close the record."""
        self._release([])
        self.emit(ended)
        with self._lock:
            self._is_closed = True
            # From another thread, the last events have yet to reach them.
            if threading.get_ident() == self._thread:
                self._observers.clear()
            if self.record is not None:
                self.record.close()
                self.record = None

    @cached_property
    def _hide_secrets(self) -> Callable[[str], str]:
        return secret_hider()

    def _trim_diagnostics(self, event: events.Event) -> None:
        for name in _DIAGNOSTIC_FIELDS[type(event)]:
            if text := getattr(event, name):
                text = self._hide_secrets(text)
                if name in ("stdout", "stderr") and len(text) > _MAX_OUTPUT:
                    text = f"…{text[-_MAX_OUTPUT:]}"
                setattr(event, name, _truncate(text) if name in ("command", "text") else text)

    def _release(self, first: list[events.Event]) -> None:
        held_back, self._held_back = self._held_back or [], None
        for event in (*first, *held_back):
            self.emit(event)

    def _write(self, event: events.Event) -> None:
        if self.record is None:
            return
        try:
            self.record.append(event)
        except RecordError as error:
            self._on_record_error(error)
            if isinstance(event, events.StateWritten):
                raise

    def _notify_observers(self, event: events.Event) -> None:
        failures = []
        was_in_observer, self.is_in_observer = self.is_in_observer, True
        try:
            for observer in tuple(self._observers):
                try:
                    observer(event)
                except Exception as error:
                    name = self._observers.pop(observer, "an observer")
                    logger.warning("%s failed", name, exc_info=True)
                    failures.append(f"{name} failed, and gets no more events: {describe(error)}")
        finally:
            self.is_in_observer = was_in_observer
        if not isinstance(event, events.RunEnded):
            for failure in failures:
                self.emit(events.Notice(text=failure, level="warning"))


def _truncate(text: str) -> str:
    if len(text) <= _MAX_TOOL_TEXT:
        return text
    return f"{text[:_MAX_TOOL_TEXT]}… [{len(text)} characters]"

"""One run's events, on their way to its record and its observers."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from hmz.engine import describe
from hmz.flows import RecordError
from hmz.plugins import events
from hmz.runs._record import Record
from hmz.runs._secrets import Secrets, in_strings

Observer: TypeAlias = Callable[[events.Event], object]

_CLIP = 4000
_STATE = {events.RunStarted, events.CallStarted, events.StateWritten, events.Pinned}


class Stream:
    """Events wait until `start`, so that a run that is refused leaves no record."""

    def __init__(self, run: str, on_failure: Callable[[RecordError], None]) -> None:
        self.run = run
        self.record: Record | None = None
        self.secrets: Secrets | None = None
        self.keeps_only_state = False
        self.is_telling = False
        """Whether an observer is running: what it prints is not the flow's."""
        self._observers: dict[Observer, str] = {}
        self._on_failure = on_failure
        self._held: list[events.Event] | None = []
        self._lock = threading.RLock()
        self._is_closed = False
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    @property
    def is_followed(self) -> bool:
        return bool(self._observers) or not self.keeps_only_state

    def observe(self, observer: Observer, name: str) -> None:
        self._observers[observer] = name

    def start(self, first: events.Event | None) -> None:
        held, self._held = self._held or [], None
        for event in filter(None, (first, *held)):
            self.emit(event)

    def emit(self, event: events.Event) -> None:
        """Safe from any thread. Only a state write that cannot be recorded raises."""
        with self._lock:
            if self._held is not None:
                self._held.append(event)
                return
            if self._is_closed:
                return
            event.run = self.run
            if self.secrets:
                vars(event).update(self.secrets.conceal(vars(event)))
            # After concealing, which would not know half a secret.
            if type(event) is events.ToolCalled:
                event.input = in_strings(event.input, _clipped)
            elif type(event) is events.ToolFinished:
                event.output = _clipped(event.output)
            self._write(event)
        if not self._observers:
            return
        if threading.get_ident() == self._thread:
            self._tell(event)
        else:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._tell, event)

    def close(self, last: events.RunEnded) -> None:
        self.start(None)
        self.emit(last)
        with self._lock:
            self._is_closed = True
            self._observers.clear()
            if self.record is not None:
                self.record.close()
                self.record = None

    def _write(self, event: events.Event) -> None:
        kind = type(event)
        is_kept = kind in _STATE if self.keeps_only_state else kind is not events.Saying
        if is_kept and self.record is not None:
            try:
                self.record.append(event)
            except RecordError as error:
                self._on_failure(error)
                if kind is events.StateWritten:
                    raise

    def _tell(self, event: events.Event) -> None:
        failures = []
        was_telling, self.is_telling = self.is_telling, True
        try:
            for observer in tuple(self._observers):
                try:
                    observer(event)
                except Exception as error:
                    name = self._observers.pop(observer, "an observer")
                    failures.append(
                        f"{name} failed, and hears no more of this run: {describe(error)}"
                    )
        finally:
            self.is_telling = was_telling
        for failure in failures if not isinstance(event, events.RunEnded) else ():
            self.emit(events.Notice(text=failure, level="warning"))


def _clipped(text: str) -> str:
    return text if len(text) <= _CLIP else f"{text[:_CLIP]}… [{len(text)} characters]"

"""One run's events, on their way to its record and its observers."""

import asyncio
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from hmz.engine import describe
from hmz.flows import RecordError
from hmz.plugins import events
from hmz.runs._record import Record

Observer: TypeAlias = Callable[[events.Event], object]

# Taking out a folder's or a model's name would spoil the record, and a short value matches by luck.
_PLAIN_VARIABLE = re.compile(r"(^|_)(DIR|HOME|PATH|MODEL|REGION)$")
_SHORTEST_SECRET = 8
_STATE = {events.RunStarted, events.CallStarted, events.StateWritten, events.Pinned}


class Stream:
    """Events wait until `start`, so that a run that is refused leaves no record."""

    def __init__(self, run: str, on_failure: Callable[[RecordError], None]) -> None:
        self.run = run
        self.record: Record | None = None
        self.keeps_only_state = False
        self.is_telling = False
        """Whether an observer is running: what it prints is not the flow's."""
        self._observers: dict[Observer, str] = {}
        self._on_failure = on_failure
        self._held: list[events.Event] | None = []
        self._secrets: re.Pattern[str] | None = None
        self._is_closed = False
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    def observe(self, observer: Observer, name: str) -> None:
        self._observers[observer] = name

    def conceal(self, accounts: Iterable[Mapping[str, str]]) -> None:
        values = {
            value
            for variables in accounts
            for name, value in variables.items()
            if len(value) >= _SHORTEST_SECRET and not _PLAIN_VARIABLE.search(name)
        }
        if values:
            longest_first = sorted(values, key=len, reverse=True)
            self._secrets = re.compile("|".join(map(re.escape, longest_first)))

    def concealed(self, value: Any) -> Any:
        if self._secrets is None:
            return value
        if isinstance(value, str):
            return self._secrets.sub("[secret]", value)
        if isinstance(value, dict):
            return {self.concealed(key): self.concealed(item) for key, item in value.items()}
        return [self.concealed(item) for item in value] if isinstance(value, list) else value

    def start(self, first: events.Event | None) -> None:
        held, self._held = self._held or [], None
        for event in filter(None, (first, *held)):
            self.emit(event)

    def emit(self, event: events.Event) -> None:
        """Safe from any thread. Only a state write that cannot be recorded raises."""
        if threading.get_ident() != self._thread:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self.emit, event)
        elif self._held is not None:
            self._held.append(event)
        elif not self._is_closed:
            event.run = self.run
            if self._secrets is not None:
                vars(event).update(self.concealed(vars(event)))
            self._write(event)
            if self._observers:
                self._tell(event)

    def close(self, last: events.RunEnded) -> None:
        self.start(None)
        self.emit(last)
        self._is_closed = True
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

"""Noticing a CLI that has gone quiet. One alarm serves every turn of a run."""

import asyncio
from typing import Protocol


class Watched(Protocol):
    def check_silence(self) -> float | None:
        """Seconds until it could have been silent too long; None if it has, and has been cut."""


class SilenceWatch:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._watched: set[Watched] = set()
        self._alarm: asyncio.TimerHandle | None = None

    def add(self, watched: Watched, seconds: float) -> None:
        self._watched.add(watched)
        due = self._loop.time() + seconds
        if self._alarm is None or due < self._alarm.when():
            self.close()
            self._alarm = self._loop.call_at(due, self._look)

    def discard(self, watched: Watched) -> None:
        self._watched.discard(watched)

    def close(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()

    def _look(self) -> None:
        looked_at, self._watched, self._alarm = self._watched, set(), None
        for watched in looked_at:
            if (seconds := watched.check_silence()) is not None:
                self.add(watched, seconds)

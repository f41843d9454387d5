"""Keeping something computed from each run's record until that record changes."""

import os
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from hmz.flows import FlowException
from hmz.sdk import History

_T = TypeVar("_T")


class RecordCache(Generic[_T]):
    """Calls `read` with a run's id, and again once its record changes or unless `is_final`."""

    def __init__(
        self,
        history: History,
        read: Callable[[str], _T],
        is_final: Callable[[_T], bool] = lambda _: True,
    ) -> None:
        self._history = history
        self._read = read
        self._is_final = is_final
        self._known: dict[str, tuple[tuple[int, float], _T]] = {}
        self._lock = threading.Lock()

    def values(self, changed_since: float = 0) -> list[_T]:
        """Return the value for each run whose record was written since then, newest run first."""
        with self._lock:
            found = {}
            for run in self._history.ids():
                try:
                    stat = os.stat(self._history.path(run))
                    if stat.st_mtime >= changed_since:
                        found[run] = self._entry(run, (stat.st_size, stat.st_mtime))
                except (OSError, FlowException):
                    continue  # It was removed meanwhile.
            self._known = found
            return [value for _, value in found.values()]

    def _entry(self, run: str, version: tuple[int, float]) -> tuple[tuple[int, float], _T]:
        known = self._known.get(run)
        is_current = known and known[0] == version and self._is_final(known[1])
        return known if known and is_current else (version, self._read(run))

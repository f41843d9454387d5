"""The engine's output: events and warnings."""

import logging
from collections.abc import Callable

from hmz.engine._outcomes import describe
from hmz.plugins import Level, events

logger = logging.getLogger("hmz.engine")


class Reporter:
    """Publishes one run's events, and the notices that its user should see."""

    def __init__(self, emit: Callable[[events.Event], None]) -> None:
        self.emit = emit
        self._warned: set[str] = set()

    def notify(self, text: str, level: Level) -> None:
        self.emit(events.Notice(text=text, level=level))

    def warn(self, text: str) -> None:
        self.notify(text, "warning")

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.warn(text)

    def warn_of(self, what_failed: str, error: BaseException) -> None:
        """Warn of an error that the run survives. Its traceback goes to the log."""
        logger.warning(what_failed, exc_info=error)
        self.warn(f"{what_failed}: {describe(error)}")

"""Noticing, from a thread, that a run's event loop is blocked."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress

from hmz._utils.threads import allow_waking
from hmz.runs._event_bus import EventBus
from hmz.runs._execution import Execution
from hmz.runs._stall import Stall

# Count ticks and not seconds, so that a process which was suspended does not seem blocked.
_TICK_SECONDS = 0.1
_TICKS_UNTIL_BLOCKED = 5


class Watchdog:
    """Watches the calling thread's event loop, and keeps the run's limits while it is blocked.

    Args:
        poll_stop_requests: Notices the requests to stop that would wait for the loop's thread.
        give_up: Ends the run without the loop, for this reason.
    """

    def __init__(
        self,
        execution: Execution,
        bus: EventBus,
        *,
        poll_stop_requests: Callable[[], None],
        give_up: Callable[[BaseException], None],
    ) -> None:
        self._execution = execution
        self._bus = bus
        self._poll_stop_requests = poll_stop_requests
        self._give_up = give_up
        self._loop = asyncio.get_running_loop()
        self._thread = threading.current_thread()
        self._closed = threading.Event()
        allow_waking()
        threading.Thread(target=self._watch, name="hmz-watchdog", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _watch(self) -> None:
        while self._tick() and not self._loop.is_closed():
            answered = threading.Event()
            with suppress(RuntimeError):  # The loop has just closed.
                self._loop.call_soon_threadsafe(answered.set)
                self._wait_for(answered)

    def _wait_for(self, answered: threading.Event) -> None:
        ticks, stall = 0, None
        while self._tick() and not answered.is_set() and not self._loop.is_closed():
            ticks += 1
            if ticks < _TICKS_UNTIL_BLOCKED:
                continue
            stall = stall or Stall(self._execution, self._bus, self._loop, self._thread)
            self._poll_stop_requests()
            if reason := stall.enforce_limits(blocked_seconds=ticks * _TICK_SECONDS):
                self.close()
                self._give_up(reason)

    def _tick(self) -> bool:
        """Wait for one tick. Return False once the watchdog is closed."""
        return not self._closed.wait(_TICK_SECONDS)

"""Waiting for a CLI to reach some state, without hanging if its process dies first."""

import asyncio
import copy
from collections.abc import Callable

_QUIET_SECONDS = 0.5
# In all, half of the time that the engine gives a cancelled turn.
_MAX_DRAIN_ROUNDS = 5


class Waiter:
    """Let any number of tasks wait until a condition holds or the process dies.

    Call `wake` after each message that may change a condition, and when the process ends.

    Args:
        get_failure: Returns why the process ended, or None while it is running.
    """

    def __init__(self, get_failure: Callable[[], Exception | None]) -> None:
        self._get_failure = get_failure
        self._changed = asyncio.Event()

    def wake(self) -> None:
        """Make every waiting task check its condition again."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        """Return once `condition()` is true, even if the process has died since.

        Raises:
            Exception: A copy of the process's failure, if it dies before the condition holds.
                The engine edits the message of the error that a turn raises, and several turns
                may share one process.
        """
        while not condition():
            if (failure := self._get_failure()) is not None:
                raise copy.copy(failure) from failure
            await self._changed.wait()

    async def until_or_timeout(self, condition: Callable[[], object], seconds: float) -> None:
        """Wait like `until`, but return after `seconds` at the latest.

        Use this in a turn's own task: `asyncio.timeout` works by cancelling the task, which
        `TurnStatus` would briefly take for the turn being stopped.
        """
        timed_out = False

        def time_out() -> None:
            nonlocal timed_out
            timed_out = True
            self.wake()

        timer = asyncio.get_running_loop().call_later(seconds, time_out)
        try:
            await self.until(lambda: timed_out or condition())
        finally:
            timer.cancel()

    async def drain(self, is_counted: Callable[[], object], messages: Callable[[], int]) -> None:
        """Let a busy CLI report the replies that it has received, which an interrupt would drop.

        Returns once `is_counted()` is true, the process has died or gone quiet, or after 2.5 s.

        Args:
            is_counted: Returns True if no model request is waiting for its usage.
            messages: Returns how many messages the process has sent, apart from streamed text.
        """
        for _ in range(_MAX_DRAIN_ROUNDS):
            before = messages()
            await self.until_or_timeout(lambda: is_counted() or self._get_failure(), _QUIET_SECONDS)
            if messages() == before:
                return

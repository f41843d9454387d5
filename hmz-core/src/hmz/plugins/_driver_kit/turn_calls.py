"""Calling a turn's hooks from other tasks than the one that reads the CLI."""

import asyncio
from collections.abc import Awaitable, Callable

from hmz.plugins._driver_kit.turn_status import TURN_STOPPED, TurnStatus
from hmz.plugins._services import Services


class TurnCalls(TurnStatus):
    """A `TurnStatus` that also runs the listener's async methods, and cancels them in `end`."""

    def __init__(self, services: Services) -> None:
        super().__init__()
        self._services = services
        self._tasks: set[asyncio.Task[object]] = set()
        self._order = asyncio.Lock()

    async def ask(self, call: Callable[[], Awaitable[str | None]]) -> str | None:
        """Return the result of `call`, or `TURN_STOPPED` if the turn stops before it has one."""
        if self.is_stopping:
            return TURN_STOPPED
        task = self._start(call)
        await asyncio.wait([task])
        if self.is_stopping or task.cancelled():
            return TURN_STOPPED
        answer = task.result()
        return None if answer is None else str(answer)

    def tell(self, call: Callable[[], Awaitable[None]]) -> None:
        """Run `call` after the earlier ones that were passed here, without waiting."""

        async def in_order() -> None:
            async with self._order:
                await call()

        if not self.is_stopping:
            self._start(in_order)

    async def join(self) -> None:
        """Wait for the calls that are still running. Do so before returning the turn's answer."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    def end(self) -> None:
        """Mark the turn as ended, and cancel the calls that are still running."""
        super().end()
        for task in self._tasks:
            task.cancel()

    def _start(self, call: Callable[[], Awaitable[object]]) -> asyncio.Task[object]:
        async def run() -> object:
            return await call()

        task = self._services.spawn(run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

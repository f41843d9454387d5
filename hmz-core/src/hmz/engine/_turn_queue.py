"""Limiting how many turns run at once: to `max_turns`, or else to what the machine can hold."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol

from hmz.engine._config import EngineConfig
from hmz.plugins import DriverSpec, limits

inside_turn: ContextVar[bool] = ContextVar("hmz_inside_turn", default=False)
"""True in code that a running turn waits for, such as a hook."""

# For one open conversation. A CLI's pipes take four files, and as many again may belong to one
# that is still closing.
_FILES_EACH = 8


class IdleSession(Protocol):
    async def close_conversation(self) -> None: ...


class TurnQueue:
    """Lets turns run while there is room, and makes the others wait in the order that they came.

    A session holds its CLI between turns too, so the queue closes the longest idle to make room.
    They resume on their next turn.
    """

    def __init__(self, config: EngineConfig) -> None:
        self._config = config
        self._running = 0
        self._waiting: deque[tuple[asyncio.Future[None], int]] = deque()
        self._idle: dict[IdleSession, None] = {}

    async def enter(self, driver: DriverSpec, session: object) -> Callable[[], None]:
        """Wait for room for a turn of `session`. Return a function that gives the room back.

        A turn inside another never waits, or the two could wait for each other.
        """
        capacity = self._capacity(driver)
        limit = None if inside_turn.get() else self._config.max_turns or capacity
        if limit is None or (self._running < limit and not self._waiting):
            self._running += 1
        else:
            await self._wait(limit)
        leave = self._leaver()
        try:
            while capacity is not None and (idle := self._one_too_many(capacity, session)):
                await idle.close_conversation()
        except BaseException:
            leave()
            raise
        return leave

    def set_idle(self, session: IdleSession, is_idle: bool) -> None:
        """Say whether `session` holds a conversation that could be closed now and resumed later."""
        self._idle.pop(session, None)
        if is_idle:
            self._idle[session] = None

    def _capacity(self, driver: DriverSpec) -> int | None:
        config, memory_each = self._config, driver.memory_mib * limits.MIB
        capacities = [
            *([config.open_files // _FILES_EACH] if config.open_files is not None else ()),
            *([config.memory // memory_each] if config.memory and driver.program else ()),
        ]
        return max(min(capacities), 1) if capacities else None

    def _one_too_many(self, capacity: int, wanted: object) -> IdleSession | None:
        if self._running + len(self._idle) - (wanted in self._idle) <= capacity:
            return None
        session = next((one for one in self._idle if one is not wanted), None)
        if session is not None:
            del self._idle[session]
        return session

    async def _wait(self, limit: int) -> None:
        admitted = asyncio.get_running_loop().create_future()
        self._waiting.append((admitted, limit))
        try:
            await admitted
        except asyncio.CancelledError:
            self._running -= not admitted.cancelled()
            self._admit_waiting()
            raise

    def _leaver(self) -> Callable[[], None]:
        has_left = False

        def leave() -> None:
            nonlocal has_left
            if not has_left:
                has_left = True
                self._running -= 1
                self._admit_waiting()

        return leave

    def _admit_waiting(self) -> None:
        while self._waiting:
            admitted, limit = self._waiting[0]
            if not admitted.cancelled():
                if self._running >= limit:
                    return
                self._running += 1
                admitted.set_result(None)
            self._waiting.popleft()

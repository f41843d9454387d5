"""Reading the user's provider settings once, before any agent can have changed them."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class FirstReading(Generic[_Value]):
    """Keeps the first value that is read for each key. Hold one for the life of a driver.

    A CLI's own folder is writable inside the fence. If `Driver.find_provider` read it for each
    session, an agent could name a base URL of its own there, and have the user's key sent to it.
    """

    def __init__(self) -> None:
        self._values: dict[Hashable, _Value] = {}
        self._locks: dict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def get(self, key: Hashable, read: Callable[[], Awaitable[_Value]]) -> _Value:
        """Return the value for `key`, calling `read` unless an earlier call of it has returned."""
        async with self._locks[key]:
            if key not in self._values:
                self._values[key] = await read()
            return self._values[key]

"""Limiting how many turns run at once."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar

inside_turn: ContextVar[bool] = ContextVar("hmz_inside_turn", default=False)
"""True in code that a running turn waits for, such as a hook."""


class TurnQueue:
    """Lets `size` turns run, and the others wait in the order that they came."""

    def __init__(self, size: int | None) -> None:
        self._slots = asyncio.Semaphore(size) if size else None

    def slot(self) -> AbstractAsyncContextManager[None]:
        """Hold a slot. A turn inside another takes none, or the two could wait for each other."""
        return nullcontext() if self._slots is None or inside_turn.get() else self._slots

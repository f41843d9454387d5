"""Blocking work, kept off the thread that echoes keys."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

_T = TypeVar("_T")


def on_a_thread(work: Callable[[], _T]) -> Future[_T]:
    """A daemon's, not a pool's: a flow that never returns must not hold up quitting."""
    outcome: Future[_T] = Future()
    outcome.set_running_or_notify_cancel()

    def perform() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=perform, daemon=True).start()
    return outcome


async def in_background(work: Callable[[], _T]) -> _T:
    return await asyncio.wrap_future(on_a_thread(work))


@contextmanager
def loop_apart(work: Coroutine[Any, Any, None]) -> Iterator[None]:
    """Run `work` on a thread and an event loop of its own, and cancel it on leaving."""
    leaving: Future[None] = Future()

    async def until_left() -> None:
        task = asyncio.create_task(work)
        await asyncio.wrap_future(leaving)
        task.cancel()

    on_a_thread(lambda: asyncio.run(until_left()))
    try:
        yield
    finally:
        leaving.set_result(None)

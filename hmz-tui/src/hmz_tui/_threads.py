"""Running blocking work off the UI thread."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

_T = TypeVar("_T")


def start_thread(work: Callable[[], _T]) -> Future[_T]:
    """Run `work` on a daemon thread. A pool's thread would block exit if a flow never returned."""
    result: Future[_T] = Future()
    result.set_running_or_notify_cancel()

    def target() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=target, daemon=True).start()
    return result


async def in_background(work: Callable[[], _T]) -> _T:
    return await asyncio.wrap_future(start_thread(work))


@contextmanager
def background_loop(work: Coroutine[Any, Any, None]) -> Iterator[None]:
    """Run `work` on its own thread and event loop, and cancel it when the `with` block ends."""
    exited: Future[None] = Future()

    async def run_until_exit() -> None:
        task = asyncio.create_task(work)
        await asyncio.wrap_future(exited)
        task.cancel()

    start_thread(lambda: asyncio.run(run_until_exit()))
    try:
        yield
    finally:
        exited.set_result(None)

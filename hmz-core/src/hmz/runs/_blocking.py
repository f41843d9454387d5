"""Running a run from synchronous code: an event loop of its own, and the signals that stop it."""

import asyncio
import inspect
import signal
import threading
import traceback
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_STRAGGLER_SECONDS = 1.0


def can_handle_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


def run_to_end(main: Coroutine[Any, Any, None], on_signal: Callable[[int], None]) -> None:
    """Unlike `asyncio.run`, this does not wait for ever on a task that ignores cancellation."""
    loop = asyncio.new_event_loop()
    try:
        with _handling_signals(on_signal):
            _see_through(loop.create_task(main))
            if stragglers := asyncio.all_tasks(loop):
                for task in stragglers:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(stragglers, timeout=_STRAGGLER_SECONDS))
            loop.run_until_complete(loop.shutdown_asyncgens())
    finally:
        loop.set_exception_handler(lambda *_: None)
        loop.close()


def _see_through(task: asyncio.Task[None]) -> None:
    """An exit or interrupt in any task leaves the loop. Its awaiter gets it too, so run on."""
    while not task.done():
        try:
            task.get_loop().run_until_complete(task)
        except (SystemExit, KeyboardInterrupt) as error:
            frames = traceback.walk_tb(error.__traceback__)
            if not any(frame.f_code.co_flags & inspect.CO_COROUTINE for frame, _ in frames):
                raise
    task.result()


@contextmanager
def _handling_signals(on_signal: Callable[[int], None]) -> Iterator[None]:
    """Not the loop's own handlers, which a flow that blocks the loop would hold up."""
    # Under nohup, a hangup is meant to be ignored.
    wanted = [
        number
        for number in (_STOPPING if can_handle_signals() else ())
        if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN)
    ]
    before = {one: signal.signal(one, lambda number, _: on_signal(number)) for one in wanted}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

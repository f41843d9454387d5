"""Running a run from synchronous code: an event loop of its own, and the signals that stop it."""

import asyncio
import signal
import threading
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
            loop.run_until_complete(main)
            if stragglers := asyncio.all_tasks(loop):
                for task in stragglers:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(stragglers, timeout=_STRAGGLER_SECONDS))
            loop.run_until_complete(loop.shutdown_asyncgens())
    finally:
        loop.set_exception_handler(lambda *_: None)
        loop.close()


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

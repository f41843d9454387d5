"""Running a coroutine on its own event loop, with handlers for the signals that stop a run."""

import asyncio
import inspect
import signal
import threading
import traceback
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CANCEL_SECONDS = 1.0


def can_handle_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


def run_with_signals(main: Coroutine[Any, Any, None], on_signal: Callable[[int], None]) -> None:
    """Run `main`. Unlike `asyncio.run`, give up on a task that ignores cancellation."""
    loop = asyncio.new_event_loop()
    try:
        with _handling_signals(on_signal):
            _run_until_done(loop.create_task(main))
            if remaining := asyncio.all_tasks(loop):
                for task in remaining:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(remaining, timeout=_CANCEL_SECONDS))
            loop.run_until_complete(loop.shutdown_asyncgens())
    finally:
        loop.set_exception_handler(lambda *_: None)
        loop.close()


def _run_until_done(task: asyncio.Task[None]) -> None:
    """Run the loop until `task` is done.

    asyncio raises a task's `SystemExit` or `KeyboardInterrupt` out of the loop, but also passes it
    to whatever awaits that task, so the loop can resume. One from a callback has no such receiver.
    """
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
    """Use `signal.signal`: the loop's own handlers would not run while a flow blocks the loop."""
    # Under nohup, a hangup is meant to be ignored.
    wanted = [
        number
        for number in (_STOP_SIGNALS if can_handle_signals() else ())
        if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN)
    ]
    before = {one: signal.signal(one, lambda number, _: on_signal(number)) for one in wanted}
    # A parent process may have left them blocked, and a mask is inherited.
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, wanted)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in before.items():
            signal.signal(number, handler)

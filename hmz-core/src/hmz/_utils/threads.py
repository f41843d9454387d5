"""Calling a function on a thread, and interrupting a thread that is blocked."""

import asyncio
import concurrent.futures
import contextvars
import ctypes
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

# Programs ignore this signal by default, and almost none has a use for it.
_WAKE_SIGNAL = signal.SIGURG


async def call_on_daemon_thread(function: Callable[[], Any]) -> Any:
    """Return what `function` returns. Cancelling leaves it running, but it cannot delay an exit."""
    outcome: concurrent.futures.Future[tuple[Any, BaseException | None]]
    outcome = concurrent.futures.Future()

    def call() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result((function(), None))
            except BaseException as error:
                # Not `set_exception`, since asyncio's futures refuse `StopIteration`.
                outcome.set_result((None, error))

    threading.Thread(target=contextvars.copy_context().run, args=(call,), daemon=True).start()
    result, error = await asyncio.wrap_future(outcome)
    if error is not None:
        raise error
    return result


def frames_of(thread: threading.Thread) -> list[FrameType]:
    """Return the frames that `thread` is running now, innermost first."""
    innermost = sys._current_frames().get(thread.ident or 0)
    return [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []


def raise_in(thread: threading.Thread, error: type[BaseException]) -> None:
    """Have `thread` raise `error` as soon as it next runs Python code."""
    set_exception = ctypes.pythonapi.PyThreadState_SetAsyncExc
    set_exception(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(error))


def allow_waking() -> None:
    """Prepare the calling thread for `wake`. Python offers this only to the main thread."""
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(_WAKE_SIGNAL) == signal.SIG_DFL:
        signal.signal(_WAKE_SIGNAL, _on_wake)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [_WAKE_SIGNAL])


def wake(thread: threading.Thread) -> None:
    """Have the main thread run Python code now, even if it is in `time.sleep` or a read."""
    if thread is threading.main_thread() and signal.getsignal(_WAKE_SIGNAL) is _on_wake:
        signal.pthread_kill(thread.ident or 0, _WAKE_SIGNAL)


def _on_wake(number: int, frame: FrameType | None) -> None:
    """Do nothing: being called is enough."""

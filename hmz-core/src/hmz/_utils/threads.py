"""Interrupting a thread that is blocked, from another thread."""

import ctypes
import signal
import sys
import threading
import traceback
from types import FrameType

# Programs ignore this signal by default, and almost none has a use for it.
_WAKE_SIGNAL = signal.SIGURG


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

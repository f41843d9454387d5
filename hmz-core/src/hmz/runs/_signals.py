"""Running a coroutine on its own event loop, with handlers for the signals that stop a run."""

import asyncio
import ctypes
import inspect
import logging
import os
import signal
import threading
import traceback
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from hmz.flows import BudgetExceeded, EnvConnectionError, FlowCancelled

logger = logging.getLogger("hmz.run")

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CANCEL_SECONDS = 1.0


def can_handle_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


class StopSignals:
    """Calls `on_signal` on the main thread for each signal that stops a run."""

    def __init__(self, on_signal: Callable[[int], None]) -> None:
        self._handler = lambda number, _: on_signal(number)
        self._arrivals: int | None = None

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Use `signal.signal`: the loop's own handlers would not run while a flow blocks it."""
        if not can_handle_signals():
            yield
            return
        # Under nohup, a hangup is meant to be ignored.
        wanted = [
            number
            for number in _STOP_SIGNALS
            if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN)
        ]
        with ExitStack() as stack:
            for number in wanted:
                stack.callback(signal.signal, number, signal.signal(number, self._handler))
            # A parent process may have left them blocked, and a mask is inherited.
            mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, wanted)
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            reader, writer = os.pipe()
            for descriptor in (reader, writer):
                os.set_blocking(descriptor, False)
                stack.callback(os.close, descriptor)
            before = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
            stack.callback(signal.set_wakeup_fd, before)
            stack.enter_context(_forks.kept_from_wakeup_pipe())
            self._arrivals = reader
            stack.callback(setattr, self, "_arrivals", None)
            yield

    def poll(self) -> int | None:
        """Return a signal that has arrived, from any thread.

        The handler has to wait while the main thread is in C code, such as `os.system`.
        """
        if (arrivals := self._arrivals) is not None:
            with suppress(OSError):
                for number in os.read(arrivals, 4096):
                    if signal.getsignal(number) is self._handler:
                        return number
        return None


class _Forks:
    """Keeps a signal to a fork, such as a `multiprocessing` worker, from seeming to be hmz's."""

    def __init__(self) -> None:
        self._is_active = False
        self._forking = threading.local()
        os.register_at_fork(
            before=self._block, after_in_parent=self._unblock, after_in_child=self._detach
        )

    @contextmanager
    def kept_from_wakeup_pipe(self) -> Iterator[None]:
        self._is_active = True
        try:
            yield
        finally:
            self._is_active = False

    def _block(self) -> None:
        # The signal may be sent before the fork has run at all.
        if self._is_active:
            self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)

    def _unblock(self) -> None:
        if (mask := vars(self._forking).pop("mask", None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _detach(self) -> None:
        if self._is_active:
            self._is_active = False
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._unblock()


_forks = _Forks()


def run_with_signals(
    main: Coroutine[Any, Any, None], signals: StopSignals, is_abandoned: Callable[[], bool]
) -> None:
    """Run `main`. Unlike `asyncio.run`, give up on a task that ignores cancellation."""
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(_report_unless_from_stopping)
    try:
        with signals.handled():
            _run_until_done(loop.create_task(main))
            # An abandoned flow must not run again: no watchdog is left to interrupt it.
            if not is_abandoned():
                _cancel_remaining(loop)
    finally:
        for task in asyncio.all_tasks(loop):
            # Never free it, even at exit. That would resume its code, which may catch the error.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(task))
        loop.set_exception_handler(lambda *_: None)
        loop.close()


def _report_unless_from_stopping(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Keep quiet about a task that a flow never awaited, if hmz itself is what ended it."""
    if isinstance(context.get("exception"), FlowCancelled | BudgetExceeded | EnvConnectionError):
        logger.debug("%s", context["message"], exc_info=context["exception"])
    else:
        loop.default_exception_handler(context)


def _cancel_remaining(loop: asyncio.AbstractEventLoop) -> None:
    if remaining := asyncio.all_tasks(loop):
        for task in remaining:
            task.cancel()
        loop.run_until_complete(asyncio.wait(remaining, timeout=_CANCEL_SECONDS))
    loop.run_until_complete(loop.shutdown_asyncgens())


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

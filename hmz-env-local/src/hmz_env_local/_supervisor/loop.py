"""A small event loop over pipes, a non-blocking writer, and a fork that closes inherited files."""

from __future__ import annotations

import os
import selectors
import signal
import sys
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection

CHUNK_BYTES = 65536
STOP_SIGNALS = frozenset({signal.SIGTERM, signal.SIGHUP, signal.SIGINT})


class Loop:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()

    def watch(self, fd: int, callback: Callable[[], None], *, writing: bool = False) -> None:
        if fd not in self._selector.get_map():
            event = selectors.EVENT_WRITE if writing else selectors.EVENT_READ
            self._selector.register(fd, event, callback)

    def unwatch(self, fd: int) -> None:
        if fd in self._selector.get_map():
            self._selector.unregister(fd)

    def close(self, fd: int) -> None:
        self.unwatch(fd)
        os.close(fd)

    def on_signals(self, numbers: Collection[int], callback: Callable[[int], None]) -> None:
        """Call `callback` for these signals from `run_once`, not from the signal handler."""
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
        self.watch(reader, lambda: callback(os.read(reader, 1)[0]))

    def run_once(self, timeout: float | None) -> None:
        for key, _ in self._selector.select(timeout):
            # An earlier callback may have closed this descriptor, and its number may be reused.
            if self._selector.get_map().get(key.fd) is key:
                key.data()


class NonBlockingWriter:
    """Writes to a pipe without blocking, and buffers what does not fit yet."""

    def __init__(self, loop: Loop, fd: int, on_progress: Callable[[], None]) -> None:
        os.set_blocking(fd, False)
        self.backlog = bytearray()
        self.written = 0
        self.is_open = True
        self._loop = loop
        self._fd = fd
        self._on_progress = on_progress

    def write(self, data: bytes) -> None:
        if self.is_open:
            self.backlog += data
            self._flush()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.backlog.clear()
            self._loop.close(self._fd)

    def _flush(self) -> None:
        try:
            with suppress(BlockingIOError):
                size = os.write(self._fd, self.backlog)
                del self.backlog[:size]
                self.written += size
        except OSError:
            self.close()
        if self.backlog:
            self._loop.watch(self._fd, self._flush, writing=True)
        elif self.is_open:
            self._loop.unwatch(self._fd)
        self._on_progress()


def fork(work: Callable[[], None], keep: Collection[int]) -> int:
    """Run `work` in a child process, and return its pid.

    The child has stop signals blocked and inherits only stderr and the descriptors in `keep`. Each
    process detects another's death by a pipe closing, and a leaked copy would keep it open.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        pid = os.fork()
        if pid == 0:
            _run_child(work, keep)
        return pid
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _run_child(work: Callable[[], None], keep: Collection[int]) -> None:
    try:
        signal.set_wakeup_fd(-1)
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.dup2(null, 1)
        for fd in map(int, os.listdir("/dev/fd")):
            if fd > 2 and fd not in keep:
                with suppress(OSError):
                    os.close(fd)
        work()
        os._exit(0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


def write_all(fd: int, data: bytes) -> None:
    """Write all of `data` to a blocking pipe. Ignore a broken pipe."""
    rest = memoryview(data)
    with suppress(BrokenPipeError):
        while rest:
            rest = rest[os.write(fd, rest) :]

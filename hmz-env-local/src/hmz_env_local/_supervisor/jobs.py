"""A process as the supervisor holds it: three streams, and a line to its keeper."""

from __future__ import annotations

import os
import signal
from collections import deque
from contextlib import ExitStack, suppress

from . import wire
from .keeper import Keeper
from .loop import CHUNK_BYTES, Loop, Outlet, fork

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Send = Callable[[wire.Message, bytes | None], None]

_LARGEST_PIPE_BYTES = 1024 * 1024


class _Input:
    """The process's stdin. Each write is answered once the pipe has taken all of it."""

    def __init__(self, loop: Loop, send: Send, fd: int) -> None:
        self._send = send
        self._outlet = Outlet(loop, fd, self._answer)
        self._writes: deque[tuple[int, int]] = deque()
        self._offered = 0
        self._is_closing = False

    def write(self, request: int, data: bytes) -> None:
        self._offered += len(data)
        self._writes.append((request, self._offered))
        self._outlet.write(data)
        self._answer()

    def close(self) -> None:
        self._is_closing = True
        self._answer()

    def abandon(self) -> None:
        self._outlet.close()
        self._answer()

    def _answer(self) -> None:
        while self._writes and self._writes[0][1] <= self._outlet.written:
            self._send({"id": self._writes.popleft()[0]}, None)
        if self._is_closing and not self._writes:
            self._outlet.close()
        while self._writes and not self._outlet.is_open:
            refusal = {"refusal": wire.FAILED, "reason": "the process has closed its input"}
            self._send({"id": self._writes.popleft()[0], **refusal}, None)


class _Output:
    """Its stdout or stderr, read only as far as hmz has room, so that a flood blocks its source."""

    def __init__(self, loop: Loop, send: Callable[[bytes], None], fd: int) -> None:
        os.set_blocking(fd, False)
        self._loop = loop
        self._send = send
        self._fd = fd
        self._credit = 0
        self._is_open = True
        self.allow(wire.WINDOW_BYTES)

    def allow(self, size: int) -> None:
        self._credit += size
        if self._is_open:
            self._loop.watch(self._fd, self._forward_some)

    def drain(self) -> None:
        """Send what the pipe still holds, room or not, and close it."""
        self._credit = _LARGEST_PIPE_BYTES
        with suppress(BlockingIOError):
            while self._is_open and self._credit:
                self._forward()
        self.close()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._loop.close(self._fd)

    def _forward_some(self) -> None:
        with suppress(BlockingIOError):
            self._forward()

    def _forward(self) -> None:
        data = os.read(self._fd, min(self._credit, CHUNK_BYTES))
        self._send(data)
        self._credit -= len(data)
        if not data:
            self.close()
        elif not self._credit:
            self._loop.ignore(self._fd)


class Job:
    def __init__(
        self,
        loop: Loop,
        send: Send,
        request: wire.Message,
        root: str,
        on_gone: Callable[[bool], None],
    ) -> None:
        """`on_gone` is told whether the keeper ended its processes, rather than being killed."""
        with ExitStack() as theirs, ExitStack() as ours:
            their_ends, our_ends = [], []
            for we_write in (True, False, False, True, False):
                reader, writer = os.pipe()
                their_ends.append(reader if we_write else writer)
                our_ends.append(writer if we_write else reader)
                theirs.callback(os.close, their_ends[-1])
                ours.callback(os.close, our_ends[-1])
            self.keeper = fork(Keeper(request["launch"], root, *their_ends).run, their_ends)
            ours.pop_all()
        stdin, stdout, stderr, orders, self._reports = our_ends
        self._loop = loop
        self._send = send
        self._on_gone = on_gone
        self._number = request["process"]
        self._unanswered = request["id"]
        self._has_exited = False
        self._decoder = wire.Decoder()
        self._orders = Outlet(loop, orders, lambda: None)
        self._input = _Input(loop, send, stdin)
        self._outputs = {
            1: _Output(loop, lambda data: self._tell(data, stream=1), stdout),
            2: _Output(loop, lambda data: self._tell(data, stream=2), stderr),
        }
        loop.watch(self._reports, self._hear_keeper)

    def handle(self, message: wire.Message, data: bytes) -> None:
        op = message["op"]
        if op == "input":
            self._input.write(message["id"], data)
        elif op == "credit":
            self._outputs[message["stream"]].allow(message["size"])
        elif op == "end":
            self.end(message["grace"])
        elif message["stream"] == 0:
            self._input.close()
        else:
            self._outputs[message["stream"]].close()

    def end(self, grace: float) -> None:
        self._orders.write(wire.encode({"grace": grace}))

    def _tell(self, data: bytes | None = None, **news: object) -> None:
        self._send({"process": self._number, **news}, data)

    def _answer(self, reply: wire.Message) -> None:
        if self._unanswered is not None:
            self._send({"id": self._unanswered, **reply}, None)
            self._unanswered = None

    def _hear_keeper(self) -> None:
        received = os.read(self._reports, CHUNK_BYTES)
        for report, _ in self._decoder.feed(received):
            if "status" in report:
                self._has_exited = True
                self._tell(status=report["status"])
            else:
                self._answer(report)
        if not received:
            self._finish()

    def _finish(self) -> None:
        self._loop.close(self._reports)
        self._orders.close()
        self._on_gone(os.waitpid(self.keeper, 0)[1] == 0)
        self._answer({"refusal": wire.FAILED, "reason": "the process was killed as it started"})
        self._input.abandon()
        for output in self._outputs.values():
            output.drain()
        if not self._has_exited:
            self._tell(status=-signal.SIGKILL)
        self._tell()

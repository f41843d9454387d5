"""The supervisor's side of a process: its three streams, and the pipes to its subreaper."""

from __future__ import annotations

import os
import signal
from collections import deque
from contextlib import ExitStack, suppress

from . import launch, wire
from .loop import CHUNK_BYTES, Loop, NonBlockingWriter, fork
from .subreaper import Subreaper

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .folders import RunFolders

    Send = Callable[[wire.Message, bytes | None], None]

_MAX_PIPE_BYTES = 1024 * 1024


class Input:
    """The process's stdin. Each write is acknowledged once the pipe has accepted all of it."""

    def __init__(self, loop: Loop, send: Send, fd: int) -> None:
        self._send = send
        self._writer = NonBlockingWriter(loop, fd, self._acknowledge)
        self._writes: deque[tuple[int, int]] = deque()
        self._queued_bytes = 0
        self._is_closing = False

    def write(self, request: int, data: bytes) -> None:
        self._queued_bytes += len(data)
        self._writes.append((request, self._queued_bytes))
        self._writer.write(data)
        self._acknowledge()

    def close(self) -> None:
        self._is_closing = True
        self._acknowledge()

    def abandon(self) -> None:
        self._writer.close()
        self._acknowledge()

    def _acknowledge(self) -> None:
        while self._writes and self._writes[0][1] <= self._writer.written:
            self._send({"id": self._writes.popleft()[0]}, None)
        if self._is_closing and not self._writes:
            self._writer.close()
        while self._writes and not self._writer.is_open:
            failure = {"error": wire.FAILED, "reason": "the process has closed its input"}
            self._send({"id": self._writes.popleft()[0], **failure}, None)


class Output:
    """The process's stdout or stderr.

    It is read only while hmz has buffer space (credit), so a process that prints too fast blocks.
    """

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
        """Send what is left in the pipe, ignoring the credit limit, and close it."""
        self._credit = _MAX_PIPE_BYTES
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
        try:
            data = os.read(self._fd, min(self._credit, CHUNK_BYTES))
        except (ConnectionError, TimeoutError):  # A socket's peer left without reading everything.
            data = b""
        self._send(data)
        self._credit -= len(data)
        if not data:
            self.close()
        elif not self._credit:
            self._loop.unwatch(self._fd)


class Job:
    def __init__(
        self,
        loop: Loop,
        send: Send,
        request: wire.Message,
        folders: RunFolders,
        on_gone: Callable[[bool], None],
    ) -> None:
        """Fork a subreaper that starts the requested program.

        `on_gone` is called when the subreaper exits: with True if it stopped its processes itself,
        and False if it was killed.
        """
        with ExitStack() as theirs, ExitStack() as ours:
            their_ends, our_ends = [], []
            for we_write in (True, False, False, True, False):
                reader, writer = os.pipe()
                their_ends.append(reader if we_write else writer)
                our_ends.append(writer if we_write else reader)
                theirs.callback(os.close, their_ends[-1])
                ours.callback(os.close, our_ends[-1])
            self.subreaper_pid = fork(
                Subreaper(request["launch"], folders, *their_ends).run,
                [*their_ends, *launch.descriptors_of(request["launch"])],
            )
            ours.pop_all()
        stdin, stdout, stderr, commands, self._reports = our_ends
        self._loop = loop
        self._send = send
        self._on_gone = on_gone
        self._id = request["process"]
        self._start_request_id = request["id"]
        self._has_exited = False
        self._decoder = wire.Decoder()
        self._commands = NonBlockingWriter(loop, commands, lambda: None)
        self._input = Input(loop, send, stdin)
        self._outputs = {
            1: Output(loop, lambda data: self._send_event(data, stream=1), stdout),
            2: Output(loop, lambda data: self._send_event(data, stream=2), stderr),
        }
        loop.watch(self._reports, self._on_report)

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
        self._commands.write(wire.encode({"grace": grace}))

    def _send_event(self, data: bytes | None = None, **fields: object) -> None:
        self._send({"process": self._id, **fields}, data)

    def _reply_to_start(self, reply: wire.Message) -> None:
        if self._start_request_id is not None:
            self._send({"id": self._start_request_id, **reply}, None)
            self._start_request_id = None

    def _on_report(self) -> None:
        received = os.read(self._reports, CHUNK_BYTES)
        for report, _ in self._decoder.feed(received):
            if "status" in report:
                self._has_exited = True
                self._send_event(status=report["status"])
            else:
                self._reply_to_start(report)
        if not received:
            self._finish()

    def _finish(self) -> None:
        self._loop.close(self._reports)
        self._commands.close()
        self._on_gone(os.waitpid(self.subreaper_pid, 0)[1] == 0)
        self._reply_to_start(
            {"error": wire.FAILED, "reason": "the process was killed as it started"}
        )
        self._input.abandon()
        for output in self._outputs.values():
            output.drain()
        if not self._has_exited:
            self._send_event(status=-signal.SIGKILL)
        self._send_event()

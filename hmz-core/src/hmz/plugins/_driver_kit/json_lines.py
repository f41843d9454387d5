"""Exchanging JSON objects with a process, one on each line, and logging all of it."""

import asyncio
import itertools
import json
import logging
import re
from collections.abc import Callable, Hashable

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from hmz._utils.text import strip_control_codes
from hmz.flows.errors import EnvError, HarnessKilled, HarnessUnrecoverable
from hmz.plugins import limits
from hmz.plugins._driver_kit.failures import suppress_and_log
from hmz.plugins._driver_kit.messages import UnreadableMessage
from hmz.plugins._drivers import Json
from hmz.plugins._processes import STREAM_GONE, Process
from hmz.plugins._services import Services

logger = logging.getLogger("hmz.wire")

_STDERR_TAIL_BYTES = 2000
# How long to keep reading after an exit: a descendant may hold the pipes open for ever.
_DRAIN_SECONDS = 1.0
_LENGTH_HEADER = re.compile(rb"content-length: *(\d{1,18})\r?$", re.IGNORECASE)

_process_numbers = itertools.count(1)


class JsonLines:
    """Own a process, and exchange JSON objects with it over stdin and stdout, one on each line.

    Every line in either direction, stderr, the start and the exit are logged at DEBUG on
    "hmz.wire". A line that is not a JSON object is logged at WARNING and skipped.

    Args:
        process: The CLI's process, which this object ends.
        services: The run's services.
        name: The CLI's name, for the log and for error messages.
        on_message: Called with each object, in order. It must not block. If it raises, the
            process is ended, with a `HarnessUnrecoverable` as its `failure`.
        on_end: Called once, with `failure`, when no more messages can come. An exit is a
            `HarnessKilled`, even after `aclose`.
        length_headers: Put a `Content-Length` header before each message, as the Language Server
            Protocol does, in place of a newline after it.
    """

    def __init__(
        self,
        process: Process,
        services: Services,
        *,
        name: str,
        on_message: Callable[[Json], None],
        on_end: Callable[[Exception], None],
        length_headers: bool = False,
    ) -> None:
        self.failure: Exception | None = None
        """Why nothing more can be sent or received; None while the process is running."""
        self._process = process
        self._name = name
        self._label = f"{name}#{next(_process_numbers)}"
        self._on_message = on_message
        self._on_end = on_end
        self._length_headers = length_headers
        self._stderr_tail = b""
        self._outbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._pending_requests: dict[Hashable, asyncio.Future[Json]] = {}
        logger.debug("%s started", self._label)
        self._task = services.spawn(self._run())

    @property
    def stderr(self) -> str:
        """The last 2,000 bytes that the process wrote to stderr."""
        return strip_control_codes(self._stderr_tail.decode(errors="replace")).strip()

    def send(self, message: Json) -> None:
        """Queue `message` for writing, or drop it if the process has ended.

        This never waits, so a cancellation cannot leave half a line written.
        """
        line = json.dumps(message, separators=(",", ":")).encode()
        if self.failure is None:
            self._log_line(">", line)
            header = b"Content-Length: %d\r\n\r\n" % len(line)
            self._outbox.put_nowait(header + line if self._length_headers else line + b"\n")
        else:
            self._log_line("not sent:", line)

    async def request(self, id: Hashable, message: Json) -> Json:
        """Send `message`, and return the reply that `on_message` passes to `settle` under `id`.

        Raises:
            Exception: `failure`, if the process ends first.
        """
        if self.failure is not None:
            raise self.failure
        reply: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._pending_requests[id] = reply
        self.send(message)
        try:
            return await reply
        finally:
            del self._pending_requests[id]

    def settle(self, id: Hashable, reply: Json) -> None:
        """Make the `request` with this `id` return `reply`. Do nothing if none is waiting."""
        request = self._pending_requests.get(id)
        if request is not None and not request.done():
            request.set_result(reply)

    async def aclose(self, grace: float = 2.0) -> None:
        """Close stdin, wait `grace` seconds for an exit, then end the process and its children."""
        self._outbox.put_nowait(None)
        await asyncio.wait([self._task], timeout=grace)
        if not self._task.done():
            await self._process.end()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        reading = asyncio.create_task(self._read_stdout())
        draining = asyncio.create_task(self._read_stderr())
        exited = asyncio.create_task(self._process.wait())
        tasks = (reading, draining, exited, asyncio.create_task(self._write_stdin()))
        try:
            await asyncio.wait([reading, exited], return_when=asyncio.FIRST_COMPLETED)
            if not (reading.done() and reading.exception()):
                await asyncio.wait([reading, draining, exited], timeout=_DRAIN_SECONDS)
            self._fail(self._find_failure(reading, exited))
        finally:
            for task in tasks:
                task.cancel()
            await self._process.end()

    def _find_failure(self, reading: asyncio.Task[None], exited: asyncio.Task[int]) -> Exception:
        if reading.done() and (read_error := reading.exception()):
            logger.warning("%s ended: cannot read its output", self._label, exc_info=read_error)
            return self._translate_read_error(read_error)
        wait_error = exited.exception() if exited.done() else None
        if isinstance(wait_error, EnvError):
            logger.debug("%s ended: %s", self._label, wait_error)
            return wait_error
        if wait_error is not None or not exited.done():
            how = "closed its output"
        elif (status := exited.result()) < 0:
            how = f"was killed by signal {-status}"
        else:
            how = f"exited with status {status}"
        logger.debug("%s %s", self._label, how, exc_info=wait_error)
        stderr_tail = " ".join(self.stderr.splitlines()[-3:])[-500:]
        return HarnessKilled(f"{self._name} {how}" + (f": {stderr_tail}" if stderr_tail else ""))

    def _translate_read_error(self, error: BaseException) -> Exception:
        if isinstance(error, UnreadableMessage):
            return error
        if isinstance(error, anyio.DelimiterNotFound):
            size = limits.PROTOCOL_LINE_BYTES // limits.MIB
            return HarnessUnrecoverable(f"{self._name} sent a line of more than {size} MiB")
        failure = HarnessUnrecoverable(f"{self._name} sent something unreadable: {error!r}")
        failure.__cause__ = error
        return failure

    def _fail(self, failure: Exception) -> None:
        self.failure = failure
        for request in self._pending_requests.values():
            if not request.done():
                request.set_exception(failure)
        self._on_end(failure)

    async def _read_stdout(self) -> None:
        stream = BufferedByteReceiveStream(self._process.stdout)
        while True:
            try:
                line = await stream.receive_until(b"\n", limits.PROTOCOL_LINE_BYTES)
                if self._length_headers and (header := _LENGTH_HEADER.search(line)):
                    line = await self._read_body(stream, int(header[1]))
            except (anyio.IncompleteRead, *STREAM_GONE):
                self._deliver(stream.buffer)
                return
            self._deliver(line)

    async def _read_body(self, stream: BufferedByteReceiveStream, size: int) -> bytes:
        if size > limits.PROTOCOL_LINE_BYTES:
            raise anyio.DelimiterNotFound(limits.PROTOCOL_LINE_BYTES)
        while (await stream.receive_until(b"\n", limits.PROTOCOL_LINE_BYTES)).strip():
            pass  # Other headers, up to an empty line.
        return await stream.receive_exactly(size)

    def _deliver(self, line: bytes) -> None:
        text = line.decode(errors="replace")
        if not text.strip():
            return
        logger.debug("%s < %s", self._label, text)
        try:
            message = json.loads(text)
        except (ValueError, RecursionError):
            message = None
        if isinstance(message, dict):
            self._on_message(message)
        else:
            logger.warning("%s skipped a line that is not a JSON object: %s", self._label, text)

    async def _write_stdin(self) -> None:
        with suppress_and_log(logger, f"{self._label} writing stdin", *STREAM_GONE):
            while (line := await self._outbox.get()) is not None:
                await self._process.stdin.send(line)
            await self._process.stdin.aclose()

    async def _read_stderr(self) -> None:
        # Log whole lines, because a secret that is split between two records is not redacted.
        unfinished = b""
        try:
            with suppress_and_log(logger, f"{self._label} reading stderr", *STREAM_GONE):
                async for chunk in self._process.stderr:
                    self._stderr_tail = (self._stderr_tail + chunk)[-_STDERR_TAIL_BYTES:]
                    if logger.isEnabledFor(logging.DEBUG):
                        unfinished = self._log_stderr(unfinished + chunk)
        finally:
            if unfinished:
                self._log_line("stderr:", unfinished)

    def _log_stderr(self, data: bytes) -> bytes:
        """Log the complete lines in `data`, and return the rest."""
        *lines, rest = data.split(b"\n")
        if len(rest) > limits.MIB:
            lines, rest = [*lines, rest], b""
        for line in lines:
            self._log_line("stderr:", line)
        return rest

    def _log_line(self, direction: str, line: bytes) -> None:
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("%s %s %s", self._label, direction, line.decode(errors="replace"))

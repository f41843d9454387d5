"""One JSON object a line over a process's pipes, and replies matched to requests."""

import asyncio
import json
from collections.abc import Callable, Hashable
from contextlib import suppress

import anyio
from anyio.streams.buffered import BufferedByteReceiveStream

from hmz._utils.text import strip_control_codes
from hmz.flows.errors import EnvError, HarnessKilled, HarnessUnrecoverable
from hmz.plugins import limits
from hmz.plugins._drivers import Json
from hmz.plugins._processes import STREAM_GONE, Process
from hmz.plugins._services import Services

_STDERR_KEPT = 2000
# After an exit, how long to go on reading pipes that a descendant may be holding open.
_DRAIN_SECONDS = 1.0


class JsonLines:
    """Owns a process and speaks JSON lines with it. Lines that are not objects are skipped.

    `on_message` is called for each object, in order, and must not block. `on_end` is called once,
    when no more can come, with the reason: `HarnessKilled` for an exit, even one after `aclose`.
    """

    def __init__(
        self,
        process: Process,
        services: Services,
        *,
        name: str,
        on_message: Callable[[Json], None],
        on_end: Callable[[Exception], None],
    ) -> None:
        self.failure: Exception | None = None
        """Why no more can be sent or received; None while the process lives."""
        self._process = process
        self._name = name
        self._on_message = on_message
        self._on_end = on_end
        self._stderr = b""
        self._outbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._waiting: dict[Hashable, asyncio.Future[Json]] = {}
        self._serving = services.spawn(self._serve())

    @property
    def stderr(self) -> str:
        """The end of what the process wrote to stderr."""
        return strip_control_codes(self._stderr.decode(errors="replace")).strip()

    def send(self, message: Json) -> None:
        """Queue a line. It never waits, so a cancellation cannot tear one."""
        if self.failure is None:
            self._outbox.put_nowait(json.dumps(message, separators=(",", ":")).encode() + b"\n")

    async def request(self, id: Hashable, message: Json) -> Json:
        """Send `message`, and wait for `on_message` to `settle` its id. Raises `failure`."""
        if self.failure is not None:
            raise self.failure
        reply: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._waiting[id] = reply
        self.send(message)
        try:
            return await reply
        finally:
            del self._waiting[id]

    def settle(self, id: Hashable, reply: Json) -> None:
        """Hand a reply to the request that waits for it, if one still does."""
        waiter = self._waiting.get(id)
        if waiter is not None and not waiter.done():
            waiter.set_result(reply)

    async def aclose(self, grace: float = 2.0) -> None:
        """Close stdin, allow `grace` seconds for an exit, then end all that the process started."""
        self._outbox.put_nowait(None)
        await asyncio.wait([self._serving], timeout=grace)
        if not self._serving.done():
            await self._process.end()
            await asyncio.wait([self._serving])

    async def _serve(self) -> None:
        reading = asyncio.create_task(self._read())
        draining = asyncio.create_task(self._drain_stderr())
        exited = asyncio.create_task(self._process.wait())
        tasks = (reading, draining, exited, asyncio.create_task(self._write()))
        try:
            await asyncio.wait([reading, exited], return_when=asyncio.FIRST_COMPLETED)
            if not (reading.done() and reading.exception()):
                await asyncio.wait([reading, draining, exited], timeout=_DRAIN_SECONDS)
            self._fail(self._reason(reading, exited))
        finally:
            for task in tasks:
                task.cancel()
            await self._process.end()

    def _reason(self, reading: asyncio.Task[None], exited: asyncio.Task[int]) -> Exception:
        fault = reading.exception() if reading.done() else None
        lost = exited.exception() if exited.done() else None
        if isinstance(fault, anyio.DelimiterNotFound):
            size = limits.PROTOCOL_LINE_BYTES // limits.MIB
            return HarnessUnrecoverable(f"{self._name} sent a line of more than {size} MiB")
        if fault is not None:
            error = HarnessUnrecoverable(f"{self._name} sent something unreadable: {fault!r}")
            error.__cause__ = fault
            return error
        if isinstance(lost, EnvError):
            return lost
        if lost is not None or not exited.done():
            how = "closed its output"
        elif (status := exited.result()) < 0:
            how = f"was killed by signal {-status}"
        else:
            how = f"exited with status {status}"
        last_words = " ".join(self.stderr.splitlines()[-3:])[-500:]
        return HarnessKilled(f"{self._name} {how}" + (f": {last_words}" if last_words else ""))

    def _fail(self, failure: Exception) -> None:
        self.failure = failure
        for waiter in self._waiting.values():
            if not waiter.done():
                waiter.set_exception(failure)
        self._on_end(failure)

    async def _read(self) -> None:
        stream = BufferedByteReceiveStream(self._process.stdout)
        while True:
            try:
                line = await stream.receive_until(b"\n", limits.PROTOCOL_LINE_BYTES)
            except (anyio.IncompleteRead, *STREAM_GONE):
                self._deliver(stream.buffer)
                return
            self._deliver(line)

    def _deliver(self, line: bytes) -> None:
        try:
            message = json.loads(line.decode(errors="replace"))
        except (ValueError, RecursionError):
            return
        if isinstance(message, dict):
            self._on_message(message)

    async def _write(self) -> None:
        with suppress(*STREAM_GONE):
            while (line := await self._outbox.get()) is not None:
                await self._process.stdin.send(line)
            await self._process.stdin.aclose()

    async def _drain_stderr(self) -> None:
        with suppress(*STREAM_GONE):
            async for chunk in self._process.stderr:
                self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]

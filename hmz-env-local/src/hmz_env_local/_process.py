"""The hmz side of a supervised process and its stdin, stdout and stderr."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any, Self

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from hmz.flows.errors import EnvError
from hmz.plugins import Process, run_shielded
from hmz_env_local._connection import Connection
from hmz_env_local._supervisor import wire

log = logging.getLogger("hmz.env.process")


class Input(ByteSendStream):
    """Stdin. `send` returns once the pipe accepts the data, and delivers it even if cancelled."""

    def __init__(self, connection: Connection, process: int) -> None:
        self._connection = connection
        self._process = process
        self._is_closed = False

    async def send(self, item: bytes) -> None:
        if self._is_closed:
            raise anyio.ClosedResourceError
        try:
            await self._connection.request("input", item, process=self._process)
        except EnvError as error:
            raise anyio.BrokenResourceError from error

    async def aclose(self) -> None:
        self._is_closed = True
        self._connection.send("close", process=self._process, stream=0)


class Output(ByteReceiveStream):
    """Stdout or stderr. The supervisor sends at most `WINDOW_BYTES` ahead of the reader."""

    def __init__(self, connection: Connection, process: int, stream: int) -> None:
        self._connection = connection
        self._address: dict[str, Any] = {"process": process, "stream": stream}
        self._buffer = bytearray()
        self._changed = asyncio.Event()
        self._unacknowledged = 0
        self._has_ended = False
        self._is_closed = False

    def feed(self, data: bytes) -> None:
        """Buffer `data` for `receive`. Empty data marks the end of the stream."""
        self._buffer += data
        self._has_ended |= not data
        self._changed.set()

    async def receive(self, max_bytes: int = 65536) -> bytes:
        while not (self._buffer or self._has_ended or self._is_closed):
            self._changed.clear()
            await self._changed.wait()
        if self._is_closed:
            raise anyio.ClosedResourceError
        if not self._buffer:
            raise anyio.EndOfStream
        chunk = bytes(self._buffer[:max_bytes])
        del self._buffer[:max_bytes]
        self._unacknowledged += len(chunk)
        if self._unacknowledged >= wire.WINDOW_BYTES // 2:
            self._connection.send("credit", size=self._unacknowledged, **self._address)
            self._unacknowledged = 0
        return chunk

    async def aclose(self) -> None:
        self._is_closed = True
        self._changed.set()
        self._connection.send("close", **self._address)


class SupervisedProcess(Process):
    def __init__(self, connection: Connection, label: str) -> None:
        self._connection = connection
        self._label = label
        self._id = next(connection.ids)
        self._outputs = {stream: Output(connection, self._id, stream) for stream in (1, 2)}
        self._status: int | None = None
        self._exited = asyncio.Event()
        self._gone = asyncio.Event()
        self.stdin = Input(connection, self._id)
        self.stdout, self.stderr = self._outputs.values()

    @classmethod
    async def start(
        cls, connection: Connection, *, argv: list[str], cwd: str, **options: object
    ) -> Self:
        # Log only the program and folder: arguments and variables may hold secrets.
        process = cls(connection, f"{argv[0]} in {cwd}")
        connection.listeners[process._id] = process
        launch = {"argv": argv, "cwd": cwd, **options}
        log.debug("starting process %d: %s", process._id, process._label)
        try:
            await connection.request("start", process=process._id, launch=launch)
        except asyncio.CancelledError:
            await run_shielded(process.end(grace=0))
            raise
        except Exception as error:
            log.debug("could not start %s: %s", process._label, error)
            connection.listeners.pop(process._id, None)
            raise
        return process

    async def wait(self) -> int:
        await self._exited.wait()
        if self._status is None:
            raise self._connection.loss_error()
        return self._status

    async def end(self, grace: float = 2.0) -> None:
        if not self._gone.is_set():
            self._connection.send("end", process=self._id, grace=grace)
            await self._gone.wait()

    def on_message(self, message: Mapping[str, Any], data: bytes) -> None:
        if "stream" in message:
            self._outputs[message["stream"]].feed(data)
        elif "status" in message:
            self._status = message["status"]
            log.debug("process %d exited with status %d: %s", self._id, self._status, self._label)
            self._exited.set()
        else:
            del self._connection.listeners[self._id]
            self._finish()

    def on_disconnect(self) -> None:
        if self._status is None:
            log.debug("process %d was lost with its connection: %s", self._id, self._label)
        self._finish()

    def _finish(self) -> None:
        for output in self._outputs.values():
            output.feed(b"")
        self._exited.set()
        self._gone.set()

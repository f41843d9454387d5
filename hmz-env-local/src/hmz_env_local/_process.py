"""A supervised process and its three streams, as hmz sees them."""

import asyncio
from collections.abc import Mapping
from typing import Any, Self

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from hmz.flows.errors import EnvError
from hmz.plugins import Process, run_shielded
from hmz_env_local._link import Link
from hmz_env_local._supervisor import wire


class _Input(ByteSendStream):
    """A send returns once the process's pipe has taken it. A cancelled one still arrives whole."""

    def __init__(self, link: Link, process: int) -> None:
        self._link = link
        self._process = process
        self._is_closed = False

    async def send(self, item: bytes) -> None:
        if self._is_closed:
            raise anyio.ClosedResourceError
        try:
            await self._link.ask("input", item, process=self._process)
        except EnvError as error:
            raise anyio.BrokenResourceError from error

    async def aclose(self) -> None:
        self._is_closed = True
        self._link.tell("close", process=self._process, stream=0)


class _Output(ByteReceiveStream):
    """The supervisor sends at most a window more than has been read here."""

    def __init__(self, link: Link, process: int, stream: int) -> None:
        self._link = link
        self._address: dict[str, Any] = {"process": process, "stream": stream}
        self._buffer = bytearray()
        self._changed = asyncio.Event()
        self._unreported = 0
        self._has_ended = False
        self._is_closed = False

    def feed(self, data: bytes) -> None:
        """No data means the end."""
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
        self._unreported += len(chunk)
        if self._unreported >= wire.WINDOW_BYTES // 2:
            self._link.tell("credit", size=self._unreported, **self._address)
            self._unreported = 0
        return chunk

    async def aclose(self) -> None:
        self._is_closed = True
        self._changed.set()
        self._link.tell("close", **self._address)


class SupervisedProcess(Process):
    def __init__(self, link: Link) -> None:
        self._link = link
        self._number = next(link.numbers)
        self._outputs = {stream: _Output(link, self._number, stream) for stream in (1, 2)}
        self._status: int | None = None
        self._exited = asyncio.Event()
        self._gone = asyncio.Event()
        self.stdin = _Input(link, self._number)
        self.stdout, self.stderr = self._outputs.values()

    @classmethod
    async def start(cls, link: Link, **launch: object) -> Self:
        process = cls(link)
        link.listeners[process._number] = process
        try:
            await link.ask("start", process=process._number, launch=launch)
        except asyncio.CancelledError:
            await run_shielded(process.end(grace=0))
            raise
        except Exception:
            link.listeners.pop(process._number, None)
            raise
        return process

    async def wait(self) -> int:
        await self._exited.wait()
        if self._status is None:
            raise self._link.loss()
        return self._status

    async def end(self, grace: float = 2.0) -> None:
        if not self._gone.is_set():
            self._link.tell("end", process=self._number, grace=grace)
            await self._gone.wait()

    def hear(self, message: Mapping[str, Any], data: bytes) -> None:
        if "stream" in message:
            self._outputs[message["stream"]].feed(data)
        elif "status" in message:
            self._status = message["status"]
            self._exited.set()
        else:
            del self._link.listeners[self._number]
            self.lose()

    def lose(self) -> None:
        for output in self._outputs.values():
            output.feed(b"")
        self._exited.set()
        self._gone.set()

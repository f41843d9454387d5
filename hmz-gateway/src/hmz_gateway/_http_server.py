"""The server's side of one HTTP/1.1 connection, over a stream that a machine has forwarded."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import TypeAlias

import anyio
import h11
from anyio.abc import ByteStream

from hmz.flows import EnvError

Headers: TypeAlias = list[tuple[bytes, bytes]]

_BODY_BYTES = 128 * 2**20
_STREAM_ERRORS = (
    anyio.EndOfStream,
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    EnvError,
    OSError,
)


class Refusal(Exception):
    """An error of the gateway's own, to send in place of a reply."""

    def __init__(self, status: int, kind: str, message: str) -> None:
        super().__init__(message)
        self.status, self.kind = status, kind

    @property
    def body(self) -> bytes:
        """In a form that the clients of all three APIs can read."""
        error = {"type": self.kind, "message": f"hmz gateway: {self}"}
        return json.dumps({"type": "error", "error": error}).encode()


class Client:
    """Reads a CLI's requests, and writes their replies. Once it has gone, writing does nothing."""

    def __init__(self, stream: ByteStream) -> None:
        self.is_gone = False
        self._stream = stream
        self._http = h11.Connection(h11.SERVER)
        self._receiving: asyncio.Task[None] | None = None
        self._on_gone: Callable[[], None] | None = None

    async def next_request(self) -> h11.Request | None:
        """Return a request without its body, or None if the connection can carry no more."""
        if self._http.our_state is h11.DONE and self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
        if self._http.our_state is not h11.IDLE or self.is_gone:
            return None
        event = await self._next_event()
        return event if isinstance(event, h11.Request) else None

    async def read_body(self) -> bytes:
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
            if len(body) > _BODY_BYTES:
                raise Refusal(413, "request_too_large", f"the body is over {_BODY_BYTES} bytes")
        if not isinstance(event, h11.EndOfMessage):
            raise Refusal(400, "invalid_request_error", "the body is incomplete")
        return bytes(body)

    @asynccontextmanager
    async def while_connected(self, *, grace: float = 0) -> AsyncIterator[None]:
        """Raise `TimeoutError` from the block once the CLI has been gone for `grace` seconds."""
        async with asyncio.timeout(None) as timeout:
            self._on_gone = lambda: timeout.reschedule(asyncio.get_running_loop().time() + grace)
            if self.is_gone:
                self._on_gone()
            self._start_receiving()
            try:
                yield
            finally:
                self._on_gone = None

    @property
    def has_replied(self) -> bool:
        return self._http.our_state is not h11.SEND_RESPONSE

    async def start_reply(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        await self._send(h11.Response(status_code=status, headers=list(headers)))

    async def write(self, data: bytes) -> None:
        if data:
            await self._send(h11.Data(data=data))

    async def end_reply(self) -> None:
        """Without this, the connection closes, and the CLI sees that the reply is not whole."""
        await self._send(h11.EndOfMessage())

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start_reply(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body)
        await self.end_reply()

    async def refuse(self, refusal: Refusal) -> None:
        headers = [(b"content-type", b"application/json"), (b"connection", b"close")]
        await self.reply(refusal.status, headers, refusal.body)

    def disconnect(self) -> None:
        """Treat the CLI as gone."""
        was_gone, self.is_gone = self.is_gone, True
        if self._receiving is not None:
            self._receiving.cancel()
        if self._on_gone is not None and not was_gone:
            self._on_gone()

    async def aclose(self) -> None:
        self.disconnect()
        with suppress(*_STREAM_ERRORS):
            await self._stream.aclose()

    async def _next_event(self) -> object:
        """Return the next h11 event, or None if the CLI has gone or does not speak HTTP."""
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                if self.is_gone:
                    return None
                await asyncio.wait([self._start_receiving()])
        except h11.RemoteProtocolError:
            self.disconnect()
            return None
        return event

    def _start_receiving(self) -> asyncio.Task[None]:
        # In a task, because only reading shows that a CLI has gone while it waits for its reply.
        if self._receiving is None or self._receiving.done():
            self._receiving = asyncio.create_task(self._receive())
        return self._receiving

    async def _receive(self) -> None:
        try:
            self._http.receive_data(await self._stream.receive())
        except _STREAM_ERRORS:
            self.disconnect()

    async def _send(self, event: h11.Event) -> None:
        if not self.is_gone and (data := self._http.send(event)):
            try:
                await self._stream.send(data)
            except _STREAM_ERRORS:
                self.disconnect()

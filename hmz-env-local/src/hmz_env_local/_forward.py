"""The hmz side of a forwarded socket or port, and its connections.

The supervisor listens, and passes each connection over its own pipes, so a role's tools need no
open port, over ssh and on Slurm too. A forward ends with the connection to the machine.
"""

from collections.abc import Callable, Mapping
from typing import Any, Self

from anyio.abc import ByteStream

from hmz.plugins import Forward, ForwardedPort
from hmz_env_local._connection import Connection
from hmz_env_local._process import Input, Output


class _ForwardedStream(ByteStream):
    def __init__(self, connection: Connection, id: int) -> None:
        self._connection = connection
        self._id = id
        self._input = Input(connection, id)
        self._output = Output(connection, id, 1)
        connection.listeners[id] = self

    async def receive(self, max_bytes: int = 65536) -> bytes:
        return await self._output.receive(max_bytes)

    async def send(self, item: bytes) -> None:
        await self._input.send(item)

    async def send_eof(self) -> None:
        await self._input.aclose()

    async def aclose(self) -> None:
        self._connection.listeners.pop(self._id, None)
        self._connection.send("end", process=self._id)
        await self._output.aclose()

    def on_message(self, message: Mapping[str, Any], data: bytes) -> None:
        self._output.feed(data)

    def on_disconnect(self) -> None:
        self._output.feed(b"")


class _Listener:
    is_open = True

    def __init__(
        self, connection: Connection, on_connection: Callable[[ByteStream], object]
    ) -> None:
        self._connection = connection
        self._on_connection = on_connection
        self._id = next(connection.ids)

    async def _request(self, op: str, **options: Any) -> Any:
        self._connection.listeners[self._id] = self
        try:
            return await self._connection.request(op, process=self._id, **options)
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        # It stays a listener, to close a connection that was accepted before this arrives.
        self.is_open = False
        self._connection.send("end", process=self._id)

    def on_message(self, message: Mapping[str, Any], data: bytes) -> None:
        if self.is_open:
            self._on_connection(_ForwardedStream(self._connection, message["accepted"]))
        else:
            self._connection.send("end", process=message["accepted"])

    def on_disconnect(self) -> None:
        self.is_open = False


class SupervisedForward(_Listener, Forward):
    async def listen(self) -> Self:
        reply = await self._request("listen")
        self.path, self.python = reply["path"], reply["python"]
        self.python_files = tuple(reply["files"])
        return self


class SupervisedPort(_Listener, ForwardedPort):
    async def listen(self, fenced_only: bool) -> Self:
        self.port = await self._request("listen_on_port", fenced_only=fenced_only)
        return self

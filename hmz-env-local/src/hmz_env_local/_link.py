"""One connection to one supervisor. It is driven by the event loop alone, so it needs no task."""

import asyncio
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, cast

from hmz.flows.errors import (
    EnvError,
    EnvFileNotFound,
    EnvPermissionDenied,
    EnvUnavailable,
)
from hmz.plugins import RUN_MARK, strip_control_codes
from hmz_env_local._supervisor import wire

_ERRORS: Mapping[str, type[EnvError]] = {
    wire.MISSING: EnvFileNotFound,
    wire.DENIED: EnvPermissionDenied,
    wire.UNAVAILABLE: EnvUnavailable,
    wire.FAILED: EnvError,
}
_COMPLAINT_BYTES = 2000
_CLOSING_SECONDS = 5.0


class Listener(Protocol):
    """Hears what the supervisor says about one process."""

    def hear(self, message: Mapping[str, Any], data: bytes) -> None: ...

    def lose(self) -> None: ...


class Link(asyncio.SubprocessProtocol):
    def __init__(self, explain_loss: Callable[[str], EnvError]) -> None:
        self.listeners: dict[int, Listener] = {}
        self.numbers = itertools.count()
        self.is_closing = False
        self._explain_loss = explain_loss
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.SubprocessTransport | None = None
        self._stdin: asyncio.WriteTransport | None = None
        self._noise: bytes | None = b""
        self._decoder = wire.Decoder()
        self._complaint = b""
        self._greeting: Mapping[str, Any] | None = None
        self._greeted = asyncio.Event()
        self._closed = asyncio.Event()
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def open(
        self, command: Sequence[str], variables: Mapping[str, str] | None, program: bytes
    ) -> None:
        """Launch `command` and feed it `program`. A failure is raised by `greeting`."""
        # It has things to release after hmz has died, and ssh may leave the user a shared master.
        variables = {**(os.environ if variables is None else variables), RUN_MARK: ""}
        try:
            # In a session of its own, a terminal's Ctrl-C reaches hmz alone.
            self._transport, _ = await self._loop.subprocess_exec(
                lambda: self, *command, env=variables, start_new_session=True
            )
        except (OSError, ValueError) as error:
            self._complaint = f"cannot run {command[0]}: {error}".encode(errors="replace")
            self._finish()
            return
        if not self.is_closing:
            self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
            self._stdin.write(program)

    async def greeting(self) -> Mapping[str, Any]:
        """What the supervisor says of its machine. Nothing may be sent before it."""
        await self._greeted.wait()
        if self._greeting is None:
            raise self.loss()
        description: Mapping[str, Any] = _outcome(self._greeting, b"")
        return description

    def tell(self, op: str, data: bytes | None = None, **fields: object) -> None:
        if self._stdin is not None and not self._stdin.is_closing():
            self._stdin.write(wire.encode({"op": op, **fields}, data))

    async def ask(self, op: str, data: bytes | None = None, **fields: object) -> Any:
        """Send a request, whole, and wait for its result."""
        if self._closed.is_set():
            raise self.loss()
        number = next(self.numbers)
        self.tell(op, data, id=number, **fields)
        reply = self._replies[number] = self._loop.create_future()
        try:
            answer = await reply
        finally:
            del self._replies[number]
        if answer is None:
            raise self.loss()
        return _outcome(*answer)

    def loss(self) -> EnvError:
        return self._explain_loss(
            strip_control_codes(self._complaint.decode(errors="replace")).strip()
        )

    async def aclose(self) -> None:
        self._hang_up()
        await self._closed.wait()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd == 2:
            self._complaint = (self._complaint + data)[-_COMPLAINT_BYTES:]
            return
        if self._noise is not None:
            self._noise, data = wire.skip_noise(self._noise + data)
        try:
            for message, payload in self._decoder.feed(data):
                self._dispatch(message, payload or b"")
        except ValueError:
            self._abandon("something other than the supervisor wrote to its output")

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd != 2:
            self._hang_up()

    def connection_lost(self, exc: Exception | None) -> None:
        # Each keeper holds stderr open, so by now even a killed supervisor's processes are gone.
        self._finish()

    def _dispatch(self, message: Mapping[str, Any], data: bytes) -> None:
        if "id" in message:
            reply = self._replies.get(message["id"])
            if reply is not None and not reply.done():
                reply.set_result((message, data))
        elif "process" in message:
            if listener := self.listeners.get(message["process"]):
                listener.hear(message, data)
        elif self._greeting is None:
            self._greeting = message
            self._greeted.set()

    def _hang_up(self) -> None:
        if not self.is_closing:
            self.is_closing = True
            if self._stdin is not None:
                self._stdin.close()
            self._timer = self._loop.call_later(_CLOSING_SECONDS, self._finish)

    def _abandon(self, reason: str) -> None:
        self._complaint += f"\n{reason}".encode()
        self._finish()

    def _finish(self) -> None:
        self.is_closing = True
        if self._timer is not None:
            self._timer.cancel()
        if self._transport is not None:
            self._transport.close()
        self._closed.set()
        self._greeted.set()
        for reply in self._replies.values():
            if not reply.done():
                reply.set_result(None)
        while self.listeners:
            self.listeners.popitem()[1].lose()


def _outcome(message: Mapping[str, Any], data: bytes) -> Any:
    if "refusal" in message:
        raise _ERRORS[message["refusal"]](message["reason"])
    return message.get("result", data)

"""A connection to one supervisor, driven by event loop callbacks with no task of its own."""

import asyncio
import itertools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, cast

from hmz.flows.errors import (
    EnvError,
    EnvFileNotFound,
    EnvPermissionDenied,
    EnvUnavailable,
)
from hmz.plugins import RUN_MARK, strip_control_codes
from hmz_env_local._supervisor import wire

log = logging.getLogger("hmz.env.supervisor")

_ERRORS: Mapping[str, type[EnvError]] = {
    wire.MISSING: EnvFileNotFound,
    wire.DENIED: EnvPermissionDenied,
    wire.UNAVAILABLE: EnvUnavailable,
    wire.FAILED: EnvError,
}
_STDERR_TAIL_BYTES = 2000
_CLOSE_TIMEOUT_SECONDS = 5.0


class ProcessListener(Protocol):
    """Receives the supervisor's messages about one process."""

    def on_message(self, message: Mapping[str, Any], data: bytes) -> None: ...

    def on_disconnect(self) -> None: ...


class Connection(asyncio.SubprocessProtocol):
    """Sends requests to a supervisor over its stdin, and dispatches what comes back."""

    def __init__(self, name: str, explain_loss: Callable[[str], EnvError]) -> None:
        self.listeners: dict[int, ProcessListener] = {}
        self.ids = itertools.count()
        self.is_closing = False
        self._name = name
        self._explain_loss = explain_loss
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.SubprocessTransport | None = None
        self._stdin: asyncio.WriteTransport | None = None
        self._banner: bytes | None = b""
        self._decoder = wire.Decoder()
        self._stderr_tail = b""
        self._handshake: Mapping[str, Any] | None = None
        self._handshake_done = asyncio.Event()
        self._closed = asyncio.Event()
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def open(
        self, command: Sequence[str], variables: Mapping[str, str] | None, bootstrap: bytes
    ) -> None:
        """Run `command` and write `bootstrap` to its stdin. `handshake` raises any failure."""
        # Exempt from the orphan killer: the command must clean up after hmz dies, and ssh may
        # leave a ControlMaster that the user shares.
        variables = {**(os.environ if variables is None else variables), RUN_MARK: ""}
        try:
            # Start a new session, so that Ctrl-C in the terminal reaches only hmz.
            self._transport, _ = await self._loop.subprocess_exec(
                lambda: self, *command, env=variables, start_new_session=True
            )
        except (OSError, ValueError) as error:
            self._stderr_tail = f"cannot run {command[0]}: {error}".encode(errors="replace")
            self._finish()
            return
        log.debug("started %s to connect to %s", command[0], self._name)
        if not self.is_closing:
            self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
            self._stdin.write(bootstrap)

    async def handshake(self) -> Mapping[str, Any]:
        """Wait for the supervisor's description of its machine. Send nothing before this."""
        await self._handshake_done.wait()
        if self._handshake is None:
            raise self.loss_error()
        description: Mapping[str, Any] = _unwrap_reply(self._handshake, b"")
        return description

    def send(self, op: str, data: bytes | None = None, **fields: object) -> None:
        """Send a message without waiting for a reply. Do nothing if the connection is closed."""
        if self._stdin is not None and not self._stdin.is_closing():
            self._stdin.write(wire.encode({"op": op, **fields}, data))

    async def request(self, op: str, data: bytes | None = None, **fields: object) -> Any:
        """Send a request and wait for its result. Cancelling never leaves half a frame."""
        if self._closed.is_set():
            raise self.loss_error()
        number = next(self.ids)
        self.send(op, data, id=number, **fields)
        reply = self._replies[number] = self._loop.create_future()
        try:
            answer = await reply
        finally:
            del self._replies[number]
        if answer is None:
            raise self.loss_error()
        return _unwrap_reply(*answer)

    def loss_error(self) -> EnvError:
        return self._explain_loss(self._stderr())

    async def aclose(self) -> None:
        self._disconnect()
        await self._closed.wait()

    def terminate_threadsafe(self) -> None:
        """Send SIGTERM to the supervisor or its relay, which then stops every process and exits."""
        if self._transport is not None and not self.is_closing:
            with suppress(ProcessLookupError):
                self._transport.terminate()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd == 2:
            self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL_BYTES:]
            return
        if self._banner is not None:
            self._banner, data = wire.skip_banner(self._banner + data)
        try:
            for message, payload in self._decoder.feed(data):
                self._dispatch(message, payload or b"")
        except ValueError:
            self._abort("another program wrote to the supervisor's stdout")

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd != 2:
            self._disconnect()

    def connection_lost(self, exc: Exception | None) -> None:
        # Every subreaper holds stderr open, so reaching this point means that all the processes are
        # gone, even if the supervisor was killed.
        self._finish()

    def _dispatch(self, message: Mapping[str, Any], data: bytes) -> None:
        if "id" in message:
            reply = self._replies.get(message["id"])
            if reply is not None and not reply.done():
                reply.set_result((message, data))
        elif "process" in message:
            if listener := self.listeners.get(message["process"]):
                listener.on_message(message, data)
        elif self._handshake is None:
            self._handshake = message
            self._handshake_done.set()

    def _disconnect(self) -> None:
        if not self.is_closing:
            self.is_closing = True
            if self._stdin is not None:
                self._stdin.close()
            self._timer = self._loop.call_later(_CLOSE_TIMEOUT_SECONDS, self._finish)

    def _stderr(self) -> str:
        return strip_control_codes(self._stderr_tail.decode(errors="replace")).strip()

    def _abort(self, reason: str) -> None:
        self._stderr_tail += f"\n{reason}".encode()
        self._finish()

    def _finish(self) -> None:
        if not self._closed.is_set():
            log.debug("the connection to %s has closed; stderr: %r", self._name, self._stderr())
        self.is_closing = True
        if self._timer is not None:
            self._timer.cancel()
        if self._transport is not None:
            self._transport.close()
        self._closed.set()
        self._handshake_done.set()
        for reply in self._replies.values():
            if not reply.done():
                reply.set_result(None)
        while self.listeners:
            self.listeners.popitem()[1].on_disconnect()


def _unwrap_reply(message: Mapping[str, Any], data: bytes) -> Any:
    if "error" in message:
        raise _ERRORS[message["error"]](message["reason"])
    return message.get("result", data)

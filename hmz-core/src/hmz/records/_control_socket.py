"""The socket beside a live run's record, which takes one JSON request on each connection.

An agent runs as the user, and the fence does not keep it from connecting. So a client first sends
a descriptor of the record that is open for writing, which neither a fenced process nor another user
can get. An agent without a fence is recognised by its ancestors.
"""

import asyncio
import fcntl
import json
import logging
import os
import socket
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import anyio
from anyio.abc import SocketAttribute, SocketListener, UNIXSocketStream

from hmz.flows import FlowException, InputError
from hmz.plugins import limits
from hmz.records._agent_processes import is_agent_process
from hmz.records._pid_file import NOT_THE_USER, SOCKET_SUFFIX

logger = logging.getLogger("hmz.run")

Message: TypeAlias = dict[str, Any]

_MAX_ADDRESS_BYTES = 100
_REPLY_SECONDS = 30
_CLOSE_SECONDS = 1
_ACCEPT_AGAIN_SECONDS = 0.2
_DISCONNECTED = (OSError, anyio.BrokenResourceError, anyio.EndOfStream)


class ControlServer:
    """Passes each of the user's requests to `handle`, in a task of its own. See `open`."""

    def __init__(
        self,
        record: Path,
        listener: SocketListener,
        handle: Callable[[Message], Awaitable[Message]],
    ) -> None:
        self._record = record
        self._listener = listener
        self._handle = handle
        self._connections: set[asyncio.Task[None]] = set()
        self._accepting = asyncio.create_task(self._accept())

    @classmethod
    async def open(
        cls, record: Path, handle: Callable[[Message], Awaitable[Message]]
    ) -> "ControlServer":
        """Listen beside `record`, whose lock the caller holds. Raises `OSError` if it cannot."""
        record.with_suffix(SOCKET_SUFFIX).unlink(missing_ok=True)
        with _address(record) as address:
            return cls(record, await anyio.create_unix_listener(address, mode=0o600), handle)

    async def aclose(self) -> None:
        """Stop listening. The answer that ended the run still gets its reply."""
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await self._listener.aclose()
        if self._connections:
            await asyncio.wait(self._connections, timeout=_CLOSE_SECONDS)
        for connection in self._connections:
            connection.cancel()

    async def _accept(self) -> None:
        while True:
            try:
                stream = await self._listener.accept()
            except _DISCONNECTED:
                # The process may be out of descriptors for now.
                await asyncio.sleep(_ACCEPT_AGAIN_SECONDS)
                continue
            assert isinstance(stream, UNIXSocketStream)
            connection = asyncio.create_task(self._serve(stream))
            self._connections.add(connection)
            connection.add_done_callback(self._connections.discard)

    async def _serve(self, stream: UNIXSocketStream) -> None:
        async with stream:
            try:
                await stream.send(json.dumps(await self._reply_to(stream)).encode())
            except Exception:
                logger.debug("a control request was dropped", exc_info=True)

    async def _reply_to(self, stream: UNIXSocketStream) -> Message:
        with anyio.fail_after(_REPLY_SECONDS):
            if is_agent_process(_peer_pid(stream)) or not await self._can_write_record(stream):
                return {"error": NOT_THE_USER}
            request = await _receive(stream)
        try:
            return await self._handle(request)
        except FlowException as error:
            return {"error": str(error)}

    async def _can_write_record(self, stream: UNIXSocketStream) -> bool:
        _, descriptors = await stream.receive_fds(1, 1)
        with ExitStack() as stack:
            for descriptor in descriptors:
                stack.callback(os.close, descriptor)
            return any(
                fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
                and os.path.samestat(os.fstat(descriptor), self._record.stat())
                for descriptor in descriptors
            )


async def send_request(record: Path, request: Message) -> Message:
    """Send a request to the run with this record, and return its reply.

    Raises:
        InputError: The run refused it, cannot be reached, or did not reply.
    """
    encoded = json.dumps(request).encode()
    if len(encoded) > limits.TASK_BYTES:
        raise InputError(f"the text is over {limits.TASK_BYTES // limits.MIB} MiB: shorten it")
    try:
        proof = os.open(record, os.O_WRONLY | os.O_APPEND)
    except OSError:
        raise InputError(NOT_THE_USER) from None
    try:
        with anyio.fail_after(_REPLY_SECONDS):
            reply = await _exchange(record, proof, encoded)
    except TimeoutError:
        raise InputError(
            f"run {record.stem} has not replied in {_REPLY_SECONDS}s, and may still act on this: "
            f"see `hmz runs show {record.stem}`"
        ) from None
    except (*_DISCONNECTED, ValueError):
        raise InputError(
            f"run {record.stem} cannot be reached: it is starting or ending, is on another host, "
            "or was started by an older hmz"
        ) from None
    finally:
        os.close(proof)
    if "error" in reply:
        raise InputError(reply["error"])
    return reply


async def _exchange(record: Path, proof: int, request: bytes) -> Message:
    with _address(record) as address:
        stream = await anyio.connect_unix(address)
    async with stream:
        # A run that refuses this process replies without reading.
        with suppress(*_DISCONNECTED):
            await stream.send_fds(b"\0", [proof])
            await stream.send(request)
            await stream.send_eof()
        return await _receive(stream)


async def _receive(stream: UNIXSocketStream) -> Message:
    received = bytearray()
    with suppress(*_DISCONNECTED):
        while len(received) <= limits.TASK_BYTES:
            received += await stream.receive()
    return dict(json.loads(received))


@contextmanager
def _address(record: Path) -> Iterator[str]:
    """Yield the socket's path. An address is short, so Linux reaches a deep one through /proc."""
    path = record.with_suffix(SOCKET_SUFFIX)
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES or sys.platform != "linux":
        yield str(path)
        return
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def _peer_pid(stream: UNIXSocketStream) -> int:
    # macOS calls these SOL_LOCAL and LOCAL_PEERPID. On Linux the pid comes first of three numbers.
    option = (socket.SOL_SOCKET, socket.SO_PEERCRED) if sys.platform == "linux" else (0, 2)
    return stream.extra(SocketAttribute.raw_socket).getsockopt(*option)

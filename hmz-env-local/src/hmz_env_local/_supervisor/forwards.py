"""The supervisor's side of forwarded sockets and ports. To hmz, a connection is like a process."""

from __future__ import annotations

import os
import socket
import sys
from contextlib import suppress

from . import wire
from .jobs import Input, Output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .folders import RunFolders
    from .jobs import Send
    from .loop import Loop

# macOS allows 104, with the terminator.
_MAX_PATH_BYTES = 103


class Forwards:
    """The listening sockets, under the ids that hmz chose, and their connections, under ours."""

    def __init__(self, loop: Loop, send: Send, folders: RunFolders) -> None:
        self._loop = loop
        self._send = send
        self._folders = folders
        self._listeners: dict[int, socket.socket] = {}
        self._connections: dict[int, tuple[socket.socket, Input, Output]] = {}
        self._ids_by_port: dict[int, int] = {}
        self._last_id = 0

    def __contains__(self, id: int) -> bool:
        return id in self._listeners or id in self._connections

    def listen(self, message: wire.Message) -> None:
        id = message["process"]
        if message["op"] == "listen_on_port":
            listener = _bind_port()
            result = listener.getsockname()[1]
            self._ids_by_port[result] = id
        else:
            listener = self._bind()
            result = {"path": listener.getsockname(), **_describe_python()}
        self._listeners[id] = listener
        # A socket that is only bound keeps its number taken, and refuses every connection.
        if not message.get("fenced_only"):
            listener.listen(socket.SOMAXCONN)
            listener.setblocking(False)
            self._loop.watch(listener.fileno(), lambda: self._accept(id, listener))
        self._send({"id": message["id"], "result": result}, None)

    def accept_for_port(self, port: int, listener: socket.socket) -> bool:
        """Accept a connection from `listener` as one to `port`. False if that is not forwarded."""
        id = self._ids_by_port.get(port)
        if id is not None:
            self._accept(id, listener)
        return id is not None

    def handle(self, message: wire.Message, data: bytes) -> None:
        id, op = message["process"], message["op"]
        if id in self._listeners:
            with self._listeners.pop(id) as listener, suppress(OSError):
                self._loop.unwatch(listener.fileno())
                if listener.family == socket.AF_UNIX:
                    os.unlink(listener.getsockname())
                else:
                    del self._ids_by_port[listener.getsockname()[1]]
            return
        connection, input, output = self._connections[id]
        if op == "input":
            input.write(message["id"], data)
        elif op == "credit":
            output.allow(message["size"])
        elif op == "close":
            with suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
        else:
            del self._connections[id]
            input.abandon()
            output.close()
            connection.close()

    def _bind(self) -> socket.socket:
        # No agent can write in the run folder, but its path may be too long for a socket.
        for folder in (self._folders.run_folder, self._folders.scratch):
            path = os.path.join(folder, f"{os.urandom(4).hex()}.sock")
            if len(os.fsencode(path)) <= _MAX_PATH_BYTES:
                listener = socket.socket(socket.AF_UNIX)
                with suppress(OSError):
                    listener.bind(path)
                    return listener
                listener.close()
        raise wire.RequestError(
            wire.UNAVAILABLE, f"cannot make a socket in {folder}: set TMPDIR to a local folder"
        )

    def _accept(self, listener_id: int, listener: socket.socket) -> None:
        try:
            connection, _ = listener.accept()
            if connection.family != socket.AF_UNIX:
                # A streamed reply is many small writes, which must not wait for one another.
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            writing, reading = os.dup(connection.fileno()), os.dup(connection.fileno())
        except OSError:
            return
        # Negative, so that it differs from every id that hmz chooses.
        id = self._last_id = self._last_id - 1
        self._send({"process": listener_id, "accepted": id}, None)
        self._connections[id] = (
            connection,
            Input(self._loop, self._send, writing),
            Output(self._loop, lambda data: self._send({"process": id}, data), reading),
        )


def _bind_port() -> socket.socket:
    listener = socket.socket()
    try:
        listener.bind(("127.0.0.1", 0))
    except OSError as error:
        listener.close()
        raise wire.RequestError(
            wire.UNAVAILABLE, f"cannot listen on 127.0.0.1: {error.strerror}"
        ) from None
    return listener


def _describe_python() -> wire.Message:
    python = os.path.realpath(sys.executable)
    libraries = [f"{sys.base_prefix}/{name}" for name in ("lib", "lib64")]
    return {"python": python, "files": [python, *libraries]}

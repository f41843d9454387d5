"""The ports that answer inside one process's own network, and what they are connected to."""

from __future__ import annotations

import os
import socket
import struct
from contextlib import suppress

from .loop import CHUNK_BYTES, NonBlockingWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .forwards import Forwards
    from .loop import Loop

# On loopback, a connection waits only if the server's backlog is full.
_CONNECT_TIMEOUT_SECONDS = 0.2


class InnerPorts:
    """Receives the sockets that `network.isolate` sends, and accepts their connections.

    A connection goes to hmz if its port is forwarded, and otherwise to the same port of the
    machine's own loopback.
    """

    def __init__(self, loop: Loop, forwards: Forwards) -> None:
        self._loop = loop
        self._forwards = forwards
        self._channel, self._their_end = socket.socketpair()
        self._sockets = [self._channel, self._their_end]
        self.channel = self._their_end.fileno()
        """The descriptor to pass to `network.isolate`."""
        loop.watch(self._channel.fileno(), self._receive)

    def close(self) -> None:
        for one in self._sockets:
            self._loop.unwatch(one.fileno())
            one.close()

    def _receive(self) -> None:
        for _, _, data in self._channel.recvmsg(1, socket.CMSG_LEN(4))[1]:
            if data:  # It is empty if this process has no descriptor to spare.
                self._listen(socket.socket(fileno=struct.unpack("i", data)[0]))

    def _listen(self, listener: socket.socket) -> None:
        self._sockets.append(listener)
        listener.setblocking(False)
        port = listener.getsockname()[1]

        def accept() -> None:
            if not self._forwards.accept_for_port(port, listener):
                with suppress(OSError), listener.accept()[0] as inner, _connect(port) as outer:
                    _Copier(self._loop, inner, outer)
                    _Copier(self._loop, outer, inner)

        self._loop.watch(listener.fileno(), accept)


def _connect(port: int) -> socket.socket:
    try:
        return socket.create_connection(("127.0.0.1", port), _CONNECT_TIMEOUT_SECONDS)
    except ConnectionRefusedError:
        return socket.create_connection(("::1", port), _CONNECT_TIMEOUT_SECONDS)


class _Copier:
    """Copies one direction of a connection, and reads only when all that it read is written."""

    def __init__(self, loop: Loop, source: socket.socket, sink: socket.socket) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._loop = loop
        self._source, self._sink = source.dup(), sink.dup()
        self._source.setblocking(False)
        self._writer = NonBlockingWriter(loop, os.dup(sink.fileno()), self._on_progress)
        self._on_progress()

    def _on_progress(self) -> None:
        if not self._writer.is_open:
            self._finish()
        elif self._writer.backlog:
            self._loop.unwatch(self._source.fileno())
        else:
            self._loop.watch(self._source.fileno(), self._copy_some)

    def _copy_some(self) -> None:
        try:
            data = self._source.recv(CHUNK_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._writer.write(data)
        else:
            self._finish()

    def _finish(self) -> None:
        self._loop.unwatch(self._source.fileno())
        with suppress(OSError):
            self._sink.shutdown(socket.SHUT_WR)
        for one in (self._writer, self._source, self._sink):
            one.close()

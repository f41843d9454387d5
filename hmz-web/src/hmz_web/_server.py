"""Serving the application with uvicorn."""

import os
import socket

import uvicorn
from starlette.types import ASGIApp

from hmz.flows import InputError


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # uvicorn waits for every response to end, and a live transcript would not.
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)


def listen(port: int) -> socket.socket:
    """Return a socket that listens on loopback, or raise `InputError`."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise InputError(f"cannot listen on port {port}: {reason}. Give another --port") from None
    # asyncio sets this only on its own sockets. Without it, a small response waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server whose `run` serves on the given sockets until SIGINT or SIGTERM."""
    config = uvicorn.Config(
        app,
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        # Every URL has the token in it.
        access_log=False,
        # X-Forwarded-For would let a client choose which connection is checked as its own.
        proxy_headers=False,
        server_header=False,
    )
    return _Server(config)

"""The HTTP proxy that is a fenced session's only way to other hosts. It never decrypts."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial
from http import HTTPStatus
from urllib.parse import urlsplit

import anyio
import h11
from anyio.abc import ByteStream

from hmz.plugins import Host
from hmz_gateway._host_routes import RefusedError, Routes, UpstreamProxy

logger = logging.getLogger("hmz.gateway.proxy")

_CONNECT_TIMEOUT_SECONDS = 60
_CLOSE = (b"Connection", b"close")
_HOP_HEADERS = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
_BROKEN = (OSError, h11.ProtocolError, anyio.BrokenResourceError, anyio.ClosedResourceError)


class _Peer:
    """One end of an HTTP/1.1 connection."""

    def __init__(self, stream: ByteStream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(role)

    async def send(self, *events: h11.Event) -> None:
        if data := b"".join(self.http.send(event) or b"" for event in events):
            await self.stream.send(data)

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            try:
                self.http.receive_data(await self.stream.receive())
            except anyio.EndOfStream:
                self.http.receive_data(b"")
        return event


class HostProxy:
    """Serves one request on each connection, so that every request's host is checked."""

    def __init__(self, routes: Routes, on_refusal: Callable[[Host], None]) -> None:
        self._routes = routes
        self._on_refusal = on_refusal

    async def serve(self, stream: ByteStream) -> None:
        client = _Peer(stream, h11.SERVER)
        async with stream:
            with suppress(*_BROKEN):
                if isinstance(request := await client.receive(), h11.Request):
                    await self._answer(client, request)

    async def _answer(self, client: _Peer, request: h11.Request) -> None:
        try:
            host = _destination(request)
        except ValueError:
            await _reply(client, 400, "this is a proxy: send CONNECT HOST:PORT, or an http:// URL")
            return
        try:
            self._routes.check(host)
            async with AsyncExitStack() as stack:
                await self._pass_on(client, request, host, stack)
        except RefusedError as refusal:
            logger.info("refused %s: %s", host, refusal)
            self._on_refusal(host)
            await _reply(client, 403, f"refused {host}: {refusal}")
        except _BROKEN as error:
            reason = str(error) or type(error).__name__
            logger.info("cannot reach %s: %s", host, reason)
            await _reply(client, 502, f"cannot reach {host}: {reason}")

    async def _pass_on(
        self, client: _Peer, request: h11.Request, host: Host, stack: AsyncExitStack
    ) -> None:
        is_tunnel = request.method == b"CONNECT"
        proxy = self._routes.proxy_for(host, "https" if is_tunnel else "http")
        with anyio.fail_after(_CONNECT_TIMEOUT_SECONDS):
            stream = await (proxy.connect() if proxy else self._routes.connect(host))
            stack.push_async_callback(anyio.aclose_forcefully, stream)
            server = _Peer(stream, h11.CLIENT)
            if is_tunnel and proxy:
                await _open_tunnel(server, host, proxy)
        if is_tunnel:
            await client.send(h11.Response(status_code=200, headers=[], reason=b"OK"))
            await _relay_both_ways(partial(_copy, client, server), partial(_copy, server, client))
        else:
            await server.send(_rewritten(request, host, proxy))
            await _relay_both_ways(
                partial(_copy_request, client, server), partial(_copy_response, server, client)
            )


def _destination(request: h11.Request) -> Host:
    target = request.target.decode()
    if request.method == b"CONNECT":
        if (host := Host.parse(target)).port:
            return host
    elif target.lower().startswith("http://"):
        return Host.of_url(target)
    raise ValueError(target)


def _rewritten(request: h11.Request, host: Host, proxy: UpstreamProxy | None) -> h11.Request:
    """Return the request with only the host that was checked, in its target and its headers."""
    url, authority = urlsplit(request.target.decode()), str(host).removesuffix(":80")
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    headers = [(b"Host", authority.encode()), *_end_to_end(request, without=[b"host"]), _CLOSE]
    return h11.Request(
        method=request.method,
        target=f"http://{authority}{path}" if proxy else path,
        headers=[*headers, *(proxy.headers if proxy else ())],
    )


def _end_to_end(
    message: h11.Request | h11.Response, without: Iterable[bytes] = ()
) -> list[tuple[bytes, bytes]]:
    dropped = {*_HOP_HEADERS, b"upgrade", *without}
    # With both, the next server might find the end of the body elsewhere than h11 does.
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")
    return [header for header in message.headers.raw_items() if header[0].lower() not in dropped]


async def _open_tunnel(server: _Peer, host: Host, proxy: UpstreamProxy) -> None:
    headers = [(b"Host", str(host).encode()), *proxy.headers]
    request = h11.Request(method="CONNECT", target=str(host), headers=headers)
    await server.send(request, h11.EndOfMessage())
    response = await server.receive()
    if server.http.their_state is not h11.SWITCHED_PROTOCOL:
        raise OSError(f"your proxy answered {getattr(response, 'status_code', 'nothing')}")


async def _relay_both_ways(
    send: Callable[[], Awaitable[None]], receive: Callable[[], Awaitable[None]]
) -> None:
    """Run both until `receive` ends. A server may still answer after it has stopped reading."""

    async def send_until_broken() -> None:
        with suppress(*_BROKEN):
            await send()

    failure = None
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(send_until_broken)
        try:
            await receive()
        except _BROKEN as error:
            failure = error
        tasks.cancel_scope.cancel()
    if failure:
        raise failure


async def _copy(source: _Peer, sink: _Peer) -> None:
    if early := source.http.trailing_data[0]:
        await sink.stream.send(early)
    async for data in source.stream:
        await sink.stream.send(data)
    try:
        await sink.stream.send_eof()
    except NotImplementedError:  # TLS cannot close one direction.
        await sink.stream.aclose()


async def _copy_request(client: _Peer, server: _Peer) -> None:
    try:
        while isinstance(event := await client.receive(), h11.Data):
            await server.send(event)
    except h11.RemoteProtocolError:
        # The client left, and the server would wait for the rest of the body.
        await server.stream.aclose()
        raise
    await server.send(h11.EndOfMessage())


async def _copy_response(server: _Peer, client: _Peer) -> None:
    while True:
        match event := await server.receive():
            case h11.Response(status_code=status, reason=reason):
                headers = [*_end_to_end(event), _CLOSE]
                await client.send(h11.Response(status_code=status, reason=reason, headers=headers))
            case h11.InformationalResponse() | h11.Data():
                await client.send(event)
            case _:
                await client.send(h11.EndOfMessage())
                return


async def _reply(client: _Peer, status: int, text: str) -> None:
    """Answer with an error, unless another answer has begun."""
    if client.http.our_state is h11.SEND_RESPONSE:
        body = f"hmz: {text}\n".encode()
        headers = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % len(body)), _CLOSE]
        reason = HTTPStatus(status).phrase
        await client.send(h11.Response(status_code=status, reason=reason, headers=headers))
        await client.send(h11.Data(body), h11.EndOfMessage())

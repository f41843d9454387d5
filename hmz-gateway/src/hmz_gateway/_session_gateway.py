"""One session's gateway: it checks each request, has it admitted, and sends it to the provider."""

import asyncio
import hmac
import logging
import re
import secrets
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace

import h11
import httpcore
from anyio.abc import ByteStream

from hmz.flows import FlowException
from hmz.plugins import Meter, ModelEndpoint, Provider, Services
from hmz_gateway._dialects import DIALECTS, MALFORMED, Dialect
from hmz_gateway._http_server import Client, Headers, Refusal
from hmz_gateway._json_body import JsonBody
from hmz_gateway._keys import is_secret
from hmz_gateway._metered_reply import MeteredReply
from hmz_gateway._upstream import BROKEN, NOT_SENT, Upstream

logger = logging.getLogger("hmz.gateway")

# A reply that its CLI abandoned is read on for this long, since only its end has the usage.
_ABANDONED_SECONDS = 10
# And for this long once its session closes.
_CLOSING_SECONDS = 3
_FREE_REQUESTS = re.compile(
    r"GET /models(/\w[\w.:@-]*)?|POST /messages/count_tokens|POST /responses/input_tokens"
)
_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key")
_CONNECTION_HEADERS = (
    *b"connection keep-alive te trailer transfer-encoding upgrade expect".split(),
    *b"proxy-authorization proxy-connection host content-length accept-encoding".split(),
)


@dataclass(frozen=True)
class _Request:
    """A request as the provider is to get it."""

    method: bytes
    path: str
    query: str
    headers: Headers
    body: bytes


class SessionGateway:
    """Serves the connections to one session's port.

    Args:
        is_offline: Whether to refuse a request that lets the provider use the network.
    """

    def __init__(
        self,
        services: Services,
        provider: Provider,
        upstream: Upstream,
        meter: Meter,
        *,
        is_offline: bool,
    ) -> None:
        self._services = services
        self._provider = provider
        self._upstream = upstream
        self._meter = meter
        self._is_offline = is_offline
        # Other users can reach the port, and a session with a login has no token.
        self._prefix = f"/{secrets.token_hex(16)}"
        self._token = provider.api_key and f"hmz-{secrets.token_hex(24)}"
        self._clients: dict[Client, asyncio.Task[None]] = {}
        self._is_closed = False

    def endpoint(self, port: int) -> ModelEndpoint:
        return ModelEndpoint(base_url=f"http://127.0.0.1:{port}{self._prefix}", token=self._token)

    def accept(self, stream: ByteStream) -> None:
        client = Client(stream)
        if self._is_closed:
            client.disconnect()
        self._clients[client] = self._services.spawn(self._serve(client))

    async def aclose(self) -> None:
        """End every connection, and settle its request."""
        self._is_closed = True
        for client in self._clients:
            client.disconnect()
        if self._clients:
            _, late = await asyncio.wait(self._clients.values(), timeout=_CLOSING_SECONDS)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)
        await self._upstream.aclose()

    async def _serve(self, client: Client) -> None:
        try:
            # `while_connected` raises this once the CLI has gone.
            with suppress(TimeoutError):
                while head := await client.next_request():
                    await self._answer(client, head)
        finally:
            del self._clients[client]
            await client.aclose()

    async def _answer(self, client: Client, head: h11.Request) -> None:
        try:
            request = await self._read(client, head)
            route = request.path.removeprefix("/v1")
            if request.method == b"POST" and route in DIALECTS:
                await self._send_metered(client, request, DIALECTS[route])
            elif _FREE_REQUESTS.fullmatch(f"{request.method.decode()} {route}"):
                async with client.while_connected(), self._send(request) as response:
                    await self._relay_whole(client, response)
            else:
                raise Refusal(
                    404, "not_found_error", f"{route} cannot be metered, so it is not sent"
                )
            return
        except TimeoutError:
            raise
        except BROKEN as error:
            # The text of a local error can quote a header, and so the key.
            is_local = isinstance(error, httpcore.LocalProtocolError)
            reason = "a header or the key is malformed" if is_local else str(error) or repr(error)
            refusal = Refusal(502, "api_error", f"no reply from {self._upstream.host}: {reason}")
        except Refusal as error:
            refusal = error
        logger.debug("answering %d: %s", refusal.status, refusal)
        if not client.has_replied and head.method != b"HEAD":
            await client.refuse(refusal)

    async def _read(self, client: Client, head: h11.Request) -> _Request:
        path, _, query = head.target.decode("latin-1").partition("?")
        prefix, path = path[: len(self._prefix)], path[len(self._prefix) :]
        given = dict(head.headers)
        if not _is_same(prefix.encode("latin-1"), self._prefix):
            raise Refusal(401, "authentication_error", "this is not the session's URL")
        body = await client.read_body()
        if b"upgrade" in given:
            raise Refusal(426, "invalid_request_error", "only plain HTTP can be metered")
        if given.get(b"content-encoding", b"identity") != b"identity":
            raise Refusal(415, "invalid_request_error", "a compressed request cannot be metered")
        headers = self._with_key(_end_to_end(head.headers.raw_items()))
        return _Request(
            head.method, path, query, [*headers, (b"accept-encoding", b"identity")], body
        )

    def _with_key(self, headers: Headers) -> Headers:
        """Put the provider's key wherever the session's token is. A login is left as it is."""
        token, key = self._token, self._provider.api_key
        if not (token and key):
            return headers
        swapped = [
            (name, value.replace(token.encode(), key.encode()))
            if name.lower() in _KEY_HEADERS and _is_same(value.rpartition(b" ")[2], token)
            else (name, value)
            for name, value in headers
        ]
        if swapped == headers:
            raise Refusal(401, "authentication_error", "the request lacks this session's token")
        return swapped

    async def _send_metered(self, client: Client, request: _Request, kind: type[Dialect]) -> None:
        try:
            body = JsonBody(request.body)
            dialect = kind(body.members)
            bounds = replace(dialect.bounds(), takes_output_limit=self._provider.takes_output_limit)
            if self._is_offline and dialect.uses_network:
                raise Refusal(
                    400, "permission_error", "this role may not have its provider use the web"
                )
            async with client.while_connected():
                admission = await self._meter.admit(bounds)
        except FlowException as error:
            # Every CLI stops at this status and type, where it would retry others.
            raise Refusal(400, "billing_error", str(error)) from None
        except MALFORMED as error:
            raise Refusal(
                400, "invalid_request_error", f"this cannot be metered: {error}"
            ) from None

        if client.is_gone:
            admission.settle(None)
            return

        reply = MeteredReply(client, dialect, bounds, admission)
        try:
            request = replace(
                request, body=body.with_members(dialect.changes(admission.output_limit))
            )
            async with (
                client.while_connected(grace=_ABANDONED_SECONDS),
                self._send(request) as response,
            ):
                if response.status < 300:
                    await reply.relay(response, _reply_headers(response))
                else:
                    admission.settle(None)
                    await self._relay_whole(client, response)
        except (*NOT_SENT, httpcore.LocalProtocolError):
            admission.settle(None)
            raise
        finally:
            reply.settle()

    def _send(self, request: _Request) -> AbstractAsyncContextManager[httpcore.Response]:
        return self._upstream.send(
            request.method, request.path, request.query, request.headers, request.body
        )

    async def _relay_whole(self, client: Client, response: httpcore.Response) -> None:
        if response.status in range(300, 400):
            raise Refusal(
                400,
                "invalid_request_error",
                f"{self._upstream.host} redirects elsewhere: make that the base URL",
            )
        body, key = await response.aread(), self._provider.api_key
        if key and self._token and is_secret(key):
            # An error may quote it.
            body = body.replace(key.encode(), self._token.encode())
        await client.reply(response.status, _reply_headers(response), body)


def _is_same(given: bytes, secret: str) -> bool:
    return hmac.compare_digest(given, secret.encode())


def _end_to_end(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in _CONNECTION_HEADERS]


def _reply_headers(response: httpcore.Response) -> Headers:
    for name, value in response.headers:
        if name.lower() == b"content-encoding" and value != b"identity" and response.status < 300:
            raise Refusal(
                400, "api_error", "the provider's reply is compressed, which was not asked"
            )
    return _end_to_end(response.headers)

"""The checks that every request passes, and the headers that every response gets."""

from anyio import to_thread
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hmz_web._guards.hosts import AllowedHosts
from hmz_web._guards.peers import may_be_agent
from hmz_web._guards.tokens import Tokens

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    # These two keep the token, which is in every URL, out of other requests and the disk cache.
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_WRONG_HOST = "hmz web does not answer to this host name. For a tunnel, add --allow-host NAME."
_WRONG_ORIGIN = "hmz web takes requests only from its own page."
_NO_TOKEN = "Open the URL that `hmz web` printed. Its token changes each time that it starts."
_FROM_AGENT = "hmz web does not answer to an agent, or to a process that a flow started."


class Guard:
    """Wraps an application so that only its user's browser reaches it.

    The token is never a cookie, since a browser sends those to every port of a host.
    """

    def __init__(self, app: ASGIApp, tokens: Tokens, hosts: AllowedHosts) -> None:
        self._app = app
        self._tokens = tokens
        self._hosts = hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        respond = await self._intercept(Request(scope)) or self._app
        await respond(scope, receive, send_with_headers)

    async def _intercept(self, request: Request) -> Response | None:
        """Return a refusal or a redirect, or None to let the request through."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self._hosts.allows_host(host):
            return PlainTextResponse(_WRONG_HOST, 403)
        needs_origin = origin is not None or request.method not in ("GET", "HEAD")
        if needs_origin and not self._hosts.allows_origin(origin or "", host):
            return PlainTextResponse(_WRONG_ORIGIN, 403)
        token = request.query_params.get("token", "")
        is_lasting = self._tokens.is_lasting(token)
        if not (is_lasting or self._tokens.redeem_one_use(token)):
            return PlainTextResponse(_NO_TOKEN, 401)
        # Finding the peer reads all of /proc, and the static files are no secret.
        is_static = is_lasting and request.scope["path"].startswith("/static/")
        ports = request.scope["client"][1], request.scope["server"][1]
        if not is_static and await to_thread.run_sync(may_be_agent, *ports):
            return PlainTextResponse(_FROM_AGENT, 403)
        return None if is_lasting else RedirectResponse(f"/?token={self._tokens.lasting}", 303)

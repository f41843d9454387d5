"""An HTTP proxy that answers every request itself. It never opens a connection."""

import ssl
import sys
from collections.abc import Callable
from typing import Any, Protocol
from urllib.parse import urlsplit

from hmz_testkit.model import ModelRequest, Reply
from hmz_testkit.model._http import Handler, LoopbackServer

_HTTPS_PORT = ":443"


class Site(Protocol):
    """What is behind the proxy. `host` includes its port, unless that is 443."""

    def admits(self, host: str) -> bool:
        """Return True if `host` is served."""

    def tls(self, host: str) -> ssl.SSLContext:
        """Return a server context with a certificate for `host`."""

    def answer(self, host: str, path: str, read: Callable[[], ModelRequest]) -> Reply:
        """Return the reply to a request. `read` parses it, if its body is JSON."""


class Proxy(LoopbackServer):
    def __init__(self, site: Site) -> None:
        self.site = site
        super().__init__(_ProxyHandler)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ssl.SSLError):  # A CLI that exits does not close TLS.
            super().handle_error(request, client_address)


class _ProxyHandler(Handler):
    server: Proxy
    _tunnel_host = ""

    def do_CONNECT(self) -> None:
        host = self.path.removesuffix(_HTTPS_PORT)
        if not self.server.site.admits(host):
            self._refuse(host)
            return
        self.send_response(200)
        self.end_headers()
        if self.path.endswith(_HTTPS_PORT):
            super().finish()
            self.request = self.server.site.tls(host).wrap_socket(self.request, server_side=True)
            self.setup()
        self._tunnel_host, self.close_connection = host, False

    def do_POST(self) -> None:
        url, body = urlsplit(self.path), self.read_body()
        host = self._tunnel_host or url.netloc
        if not self.server.site.admits(host):
            self._refuse(host)
        elif "upgrade" in self.headers:  # This status makes Codex use HTTP at once.
            self.send_reply(Reply.json({}, 426))
        else:
            site = self.server.site
            self.send_reply(site.answer(host, url.path, lambda: self.model_request(body)))

    def do_GET(self) -> None:
        self.do_POST()

    def finish(self) -> None:
        super().finish()
        self.request.close()  # The server knows only the socket from before TLS.

    def _refuse(self, host: str) -> None:
        self.close_connection = True
        self.send_reply(Reply.json({"error": f"the stand-in does not serve {host}"}, 403))

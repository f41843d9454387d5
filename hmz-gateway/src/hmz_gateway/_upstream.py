"""The connection to a provider, made from this machine with the user's proxy and CA settings."""

import ssl
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import cache
from urllib.parse import SplitResult, quote, unquote, urlsplit

import certifi
import httpcore

from hmz.flows import InputError
from hmz_gateway._http_server import Headers
from hmz_gateway._no_proxy import bypasses_proxy

NOT_SENT = (httpcore.ConnectError, httpcore.ConnectTimeout, httpcore.ProxyError)
"""The errors after which the provider has certainly served nothing."""
BROKEN = (*NOT_SENT, httpcore.NetworkError, httpcore.ProtocolError, OSError)

_CONNECT_SECONDS = 30
_IDLE_SECONDS = 5
_PORTS = {"http": 80, "https": 443}
_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
_CA_FILES = (
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
)
_CLIENT_CERTIFICATE = (
    "CLAUDE_CODE_CLIENT_CERT",
    "CLAUDE_CODE_CLIENT_KEY",
    "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE",
)
_TLS_VARIABLES = (*_CA_FILES, "SSL_CERT_DIR", *_CLIENT_CERTIFICATE)


class Upstream:
    """Sends requests to one base URL, and nowhere else. It follows no redirect.

    Raises:
        InputError: The URL, or a proxy or certificate that `variables` names, cannot be used.
    """

    def __init__(self, base_url: str, variables: Mapping[str, str]) -> None:
        self._url = url = _split(base_url, "the provider's base URL", tuple(_PORTS))
        self.host = url.netloc.rpartition("@")[2]
        proxy = _proxy_for(url, variables)
        tls = None
        if "https" in (url.scheme, proxy and proxy.scheme):
            tls = _tls(
                tuple((name, variables[name]) for name in _TLS_VARIABLES if name in variables)
            )
        self._pool = httpcore.AsyncConnectionPool(
            ssl_context=tls,
            proxy=proxy and _as_proxy(proxy, tls),
            max_connections=None,
            keepalive_expiry=_IDLE_SECONDS,
        )

    def send(
        self, method: bytes, path: str, query: str, headers: Headers, body: bytes
    ) -> AbstractAsyncContextManager[httpcore.Response]:
        """Send a request to `path` under the base URL. The reply may take any time."""
        url = self._url
        query = "&".join(filter(None, (url.query, query)))
        target = quote(url.path.rstrip("/"), safe="/%:@") + path + (query and f"?{query}")
        return self._pool.stream(
            method,
            httpcore.URL(scheme=url.scheme, host=url.hostname or "", port=url.port, target=target),
            headers=[(b"host", self.host.encode()), *headers],
            content=body or None,
            extensions={"timeout": {"connect": _CONNECT_SECONDS}},
        )

    async def aclose(self) -> None:
        await self._pool.aclose()


def _split(text: str, what: str, schemes: tuple[str, ...]) -> SplitResult:
    """The error leaves out the URL, which may hold a password."""
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in schemes and url.hostname and url.netloc.isascii() and url.port != 0:
            return url
    raise InputError(f"{what} is not a URL of the form {schemes[0]}://HOST[:PORT]: correct it")


def _proxy_for(url: SplitResult, variables: Mapping[str, str]) -> SplitResult | None:
    exempt = variables.get("no_proxy") or variables.get("NO_PROXY", "")
    if bypasses_proxy(url.hostname or "", url.port or _PORTS[url.scheme], exempt):
        return None
    for name in (f"{url.scheme}_proxy", "all_proxy"):
        for spelling in (name, name.upper()):
            if proxy := variables.get(spelling):
                return _split(
                    proxy if "://" in proxy else f"http://{proxy}", spelling, _PROXY_SCHEMES
                )
    return None


def _as_proxy(url: SplitResult, tls: ssl.SSLContext | None) -> httpcore.Proxy:
    login = (
        (unquote(url.username).encode(), unquote(url.password or "").encode())
        if url.username
        else None
    )
    return httpcore.Proxy(
        f"{url.scheme}://{url.netloc.rpartition('@')[2]}",
        auth=login,
        ssl_context=tls if url.scheme == "https" else None,
    )


@cache
def _tls(settings: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    """Trust the system's authorities, the usual public ones, and those that any CLI was given."""
    variables = dict(settings)
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    for name, path in settings:
        try:
            if path and name in _CA_FILES:
                context.load_verify_locations(cafile=path)
            elif path and name == "SSL_CERT_DIR":
                context.load_verify_locations(capath=path)
            elif path and name == _CLIENT_CERTIFICATE[0]:
                _, key, passphrase = map(variables.get, _CLIENT_CERTIFICATE)
                context.load_cert_chain(path, key, passphrase or "")
        except OSError as error:
            raise InputError(
                f"{name} names {path}, which the gateway cannot load ({error.strerror}): "
                "correct it, or unset it"
            ) from None
    return context

"""Which hosts a session may reach, and connecting to one directly or through the user's proxy."""

import base64
import ipaddress
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

import anyio
from anyio.abc import ByteStream

from hmz.plugins import Host
from hmz_gateway._no_proxy import bypasses_proxy


class RefusedError(Exception):
    """The session may not reach a host. The message says why."""


@dataclass(frozen=True)
class UpstreamProxy:
    """The user's own HTTP proxy."""

    url: str = field(repr=False)

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        """The headers that log in to it."""
        parts = urlsplit(self.url)
        if parts.username is None:
            return []
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login.encode()))]

    async def connect(self) -> ByteStream:
        """Connect to the proxy itself. Raises `OSError`."""
        try:
            host = Host.of_url(self.url)
        except ValueError:
            raise OSError("your proxy's address is not an http:// or https:// URL") from None
        if self.url.startswith("https:"):
            return await anyio.connect_tcp(
                host.name, host.ports[0], tls=True, tls_standard_compatible=False
            )
        return await anyio.connect_tcp(host.name, host.ports[0])


@dataclass(frozen=True)
class Routes:
    """An allow-list, and the user's proxy settings."""

    allowed: frozenset[Host]
    _settings: frozenset[tuple[str, str]] = field(repr=False)

    @classmethod
    def of(cls, allowed: Iterable[Host], *variables: Mapping[str, str]) -> Self:
        """Take the proxy settings from `variables`, of which a later one wins."""
        settings = {
            kind: layer[name]
            for layer in variables
            for kind in ("http", "https", "all", "no")
            for name in (f"{kind}_proxy".upper(), f"{kind}_proxy")
            if name in layer
        }
        return cls(frozenset(allowed), frozenset(settings.items()))

    def check(self, host: Host) -> None:
        """Raise `RefusedError` unless `host` is allowed. No DNS query, which could leak data."""
        if host.name.startswith("*") or not host.is_among(self.allowed):
            raise RefusedError("it is not among the role's _hosts")

    def proxy_for(self, host: Host, scheme: str) -> UpstreamProxy | None:
        settings = dict(self._settings)
        url = settings.get(scheme) or settings.get("all")
        if not url or bypasses_proxy(host.name, host.ports[0], settings.get("no", "")):
            return None
        return UpstreamProxy(url if "://" in url else f"http://{url}")

    async def connect(self, host: Host) -> ByteStream:
        """Connect directly, to an address that was checked, so that a second lookup cannot differ.

        Raises:
            RefusedError: Its name stands only for addresses that must be listed themselves.
            OSError: It cannot be reached.
        """
        port = host.ports[0]
        found = await anyio.getaddrinfo(host.name, port, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(str(one[4][0]) for one in found))
        usable = [
            one
            for one in addresses
            if Host(one, port).is_among(self.allowed) or not is_local_address(one)
        ]
        if not usable:
            raise RefusedError(f"it resolves to {addresses[0]}, a local or link-local address")
        return await _connect_to_any(usable, port)


def is_local_address(address: str) -> bool:
    """Return True for an address of this machine or its link, where services trust any caller."""
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    if ip.is_loopback or ip.is_link_local or ip.is_unspecified or ip.is_multicast:
        return True
    try:
        with socket.socket(socket.AF_INET if ip.version == 4 else socket.AF_INET6) as probe:
            probe.bind((str(ip), 0))
    except OSError:
        return False
    return True


async def _connect_to_any(addresses: list[str], port: int) -> ByteStream:
    # IPv4 first, and a short wait for all but the last: a broken IPv6 route drops packets.
    *others, last = sorted(addresses, key=lambda address: ":" in address)
    for address in others:
        try:
            with anyio.fail_after(5):
                return await anyio.connect_tcp(address, port)
        except OSError:
            continue
    return await anyio.connect_tcp(last, port)

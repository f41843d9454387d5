"""The entries of a role's `_hosts`."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from hmz.flows._tools import McpServer
from hmz.flows.errors import FlowDefinitionError

_WEB_PORTS = {"http": 80, "https": 443}
_LOCALHOST = ("localhost", "127.0.0.1", "::1")
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^\]%]+)\]|(?P<name>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
# The last label is not a number, which a resolver would read as an address.
_NAME = re.compile(r"(\*\.)?([a-z0-9_-]+\.)*(?!(0x[0-9a-f]*|[0-9]+)$)[a-z0-9_-]+")


@dataclass(frozen=True)
class Host:
    """A host and port to connect to, or a pattern for several."""

    name: str
    """A lower-case ASCII name, `*.` and a name for all its subdomains, or an IP address."""
    port: int | None = None
    """None stands for 80 and 443."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `NAME`, `*.NAME`, `IPV4` or `[IPV6]`, each with an optional `:PORT`.

        Raises:
            ValueError: `text` is none of these.
        """
        match = _HOST_AND_PORT.fullmatch(text)
        port = int(match["port"]) if match and match["port"] else None
        name = match and (_address(match["ipv6"] or match["name"]) or _name(match["name"] or ""))
        if not name or not (port is None or 0 < port < 65536):
            raise ValueError(f"{text!r} is not a host")
        return cls("localhost" if name in _LOCALHOST else name, port)

    @classmethod
    def of_url(cls, url: str) -> Self:
        """Return the host and port of an HTTP or HTTPS URL. Raises `ValueError` for any other."""
        parts = urlsplit(url)
        host = cls.parse(parts.netloc.rpartition("@")[2])
        if parts.scheme not in _WEB_PORTS:
            raise ValueError(f"{parts.scheme!r} is not http or https")
        return cls(host.name, host.port or _WEB_PORTS[parts.scheme])

    @property
    def is_local(self) -> bool:
        """Whether it is on the loopback of the agent's machine."""
        return self.name == "localhost"

    @property
    def ports(self) -> tuple[int, ...]:
        """The ports that it stands for."""
        return (self.port,) if self.port else tuple(_WEB_PORTS.values())

    def is_among(self, hosts: Iterable["Host"]) -> bool:
        """Return True if `hosts` together allow everything that this one does."""
        matching = [
            host
            for host in hosts
            if host.name == self.name
            or (host.name.startswith("*.") and self.name.endswith(host.name[1:]))
        ]
        return set(self.ports) <= {port for host in matching for port in host.ports}

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name


def read_hosts(declared: object) -> tuple[Host, ...] | None:
    """Return a role's `_hosts`, or None if it sets none. Raises `FlowDefinitionError`."""
    if declared is None:
        return None
    if not isinstance(declared, list | tuple) or not all(isinstance(one, str) for one in declared):
        raise FlowDefinitionError("_hosts must be a tuple of hosts, such as ('example.com',)")
    return tuple(dict.fromkeys(map(_read_host, declared)))


def hosts_of_servers(servers: Iterable[McpServer]) -> tuple[Host, ...]:
    """Return the hosts of those MCP servers that have a URL. Raises `FlowDefinitionError`."""
    try:
        return tuple(Host.of_url(server.url) for server in servers if server.url)
    except ValueError:
        raise FlowDefinitionError("an McpServer's url has no valid host and port") from None


def _read_host(text: str) -> Host:
    try:
        host = Host.parse(text)
    except ValueError:
        raise FlowDefinitionError(
            f"{text!r} in _hosts is not a host: write it like 'example.com', '*.github.com', "
            "'10.0.0.5:8080' or '[fd00::5]:8080', with no scheme or path"
        ) from None
    if host.is_local and host.port is None:
        raise FlowDefinitionError(f"{text!r} in _hosts needs a port, as in 'localhost:5432'")
    return host


def _address(text: str) -> str | None:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return None


def _name(text: str) -> str | None:
    try:
        name = text.removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        return None
    return name if len(name) <= 253 and _NAME.fullmatch(name) else None

"""Reading `no_proxy`, for model requests and for a role's other hosts alike."""

import ipaddress
from contextlib import suppress


def bypasses_proxy(host: str, port: int, no_proxy: str) -> bool:
    """Return True if `no_proxy` covers `host`, which is a lower-case name or a bare address."""
    return any(_covers(entry, host, port) for entry in no_proxy.lower().replace(",", " ").split())


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, a network, or a domain or an address with an optional port."""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    domain = entry.lstrip("*.").removesuffix(f":{port}").strip("[]")
    return entry == "*" or f".{host}".endswith(f".{domain}")

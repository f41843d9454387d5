"""Checking the Host and Origin headers, against DNS rebinding and other sites' requests."""

import re
from collections.abc import Iterable

from hmz.flows import InputError

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")
_HOST = re.compile(r"(?P<name>[a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]+)?")


class AllowedHosts:
    """The names that the page answers to: loopback's and `further`.

    Any port will do, since a tunnel may listen on another.
    """

    def __init__(self, further: Iterable[str] = ()) -> None:
        self._further = {host.lower() for host in further}
        for host in self._further:
            if not _name_of(host):
                raise InputError(f"--allow-host {host!r} is not a host: write NAME or NAME:PORT")
        self._names = {*_LOOPBACK_NAMES, *map(_name_of, self._further)}

    def allows_host(self, host: str) -> bool:
        return _name_of(host.lower()) in self._names

    def allows_origin(self, origin: str, host: str) -> bool:
        """Return True if `origin` is this page's own. Another port of the same name is not."""
        scheme, _, place = origin.lower().partition("://")
        # A reverse proxy may have replaced the Host, so a name that the user gave also counts.
        return scheme in ("http", "https") and place in (host.lower(), *self._further)


def _name_of(host: str) -> str:
    match = _HOST.fullmatch(host)
    return match["name"] if match else ""

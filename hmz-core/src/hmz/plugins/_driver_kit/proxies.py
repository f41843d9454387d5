"""Keeping a CLI's traffic with its own local server away from the user's proxy."""

from collections.abc import Mapping

_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def no_proxy_for_loopback(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that add loopback to the hosts that `variables` exempt from a proxy."""
    if not any(variables.get(name) or variables.get(name.upper()) for name in _PROXIES):
        return {}
    added = {}
    # Programs differ in which spelling they read.
    for name in ("no_proxy", "NO_PROXY"):
        text = variables.get(name) or variables.get(name.swapcase(), "")
        hosts = text.replace(",", " ").split()
        if hosts != ["*"]:  # It matches every host only if it stands alone.
            hosts += [host for host in _LOOPBACK if host not in hosts]
        if (joined := ",".join(hosts)) != variables.get(name):
            added[name] = joined
    return added

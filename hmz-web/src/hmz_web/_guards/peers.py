"""Finding out whether a connection comes from an agent, which may have found the token."""

import sys

import psutil

from hmz.sdk import is_agent_process

# The kernel's table of connections is read in pieces, so a busy machine can hide an entry.
_TRIES = 3


def may_be_agent(client_port: int, server_port: int) -> bool:
    """Return True if an agent's process holds the other end of a connection. Linux only.

    A client that has already hung up cannot be identified, so it counts as one.
    """
    if sys.platform != "linux":
        return False
    is_open = False
    for _ in range(_TRIES):
        connections = [one for one in psutil.net_connections("tcp") if one.laddr and one.raddr]
        by_ports = [((one.laddr[1], one.raddr[1]), one) for one in connections]  # type: ignore[misc]
        ours = [one for ports, one in by_ports if ports == (server_port, client_port)]
        theirs = [one for ports, one in by_ports if ports == (client_port, server_port)]
        if any(one.pid and is_agent_process(one.pid) for one in theirs):
            return True
        # Another user's process, such as sshd, has no pid here; one outside WSL has no entry.
        is_open = any(one.status == psutil.CONN_ESTABLISHED for one in ours)
        if is_open and theirs:
            break
    return not is_open

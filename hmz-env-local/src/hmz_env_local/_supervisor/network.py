"""Gives a process a network of its own, which has only loopback. See network_namespaces(7).

The process keeps its own user id. Root keeps its access to files, but has no power over the
machine's network.
"""

from __future__ import annotations

import fcntl
import os
import socket
import struct

from . import wire
from .loop import fork
from .paths import read_text
from .process_tree import IS_LINUX, LIBC, checked

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_NEW_USER, _NEW_NETWORK = 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
# A kernel with these tunnel drivers puts one of each, unconnected, in every namespace.
_IDLE_TUNNELS = (
    "erspan0",
    "gre0",
    "gretap0",
    "ip6_vti0",
    "ip6gre0",
    "ip6tnl0",
    "ip_vti0",
    "sit0",
    "tunl0",
)
# Each with the value that forbids the namespace, and one that allows it.
_SYSCTLS = (
    ("user.max_user_namespaces", "0", "15000"),
    ("user.max_net_namespaces", "0", "15000"),
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
)


def probe() -> bool:
    """Return True if `isolate` works here, or False if the machine has no network to cut off.

    Call it in a process of its own, which it may move into a namespace.

    Raises:
        RequestError: Neither is so. The message says what to enable.
    """
    if not IS_LINUX:
        raise wire.RequestError(
            wire.UNAVAILABLE, "it needs Linux: run the role in a container or over ssh"
        )
    # Read these first: a failed attempt can leave this process in an empty namespace.
    is_offline = {name for _, name in socket.if_nameindex()} <= {"lo", *_IDLE_TUNNELS}
    hint = _hint()
    try:
        _enter_namespaces()
    except OSError as error:
        if is_offline:
            return False
        reason = f"it cannot make a network namespace ({error.strerror}): {hint}"
        raise wire.RequestError(wire.UNAVAILABLE, reason) from None
    return True


def isolate(ports: Iterable[int], channel: int) -> None:
    """Leave the machine's network. Listen on `ports` in the new one, and send the sockets out.

    A socket stays in the namespace where it was made, so the supervisor can accept connections
    from outside, and no relay has to run inside.
    """
    try:
        _enter_namespaces()
    except OSError as error:
        reason = f"cannot make a network namespace: {error.strerror}"
        raise wire.RequestError(wire.UNAVAILABLE, reason) from None
    with socket.socket(fileno=channel) as supervisor:
        for port in ports:
            with socket.create_server(("127.0.0.1", port), backlog=socket.SOMAXCONN) as listener:
                rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener.fileno()))
                supervisor.sendmsg([b"."], [rights])


def _enter_namespaces() -> None:
    # Root gets a user namespace too, or it would keep the right to rejoin the machine's network.
    maps, process = _identity_maps(), os.getpid()
    reader, writer = os.pipe()

    # Only a process that stays outside may map more ids than its own.
    def write_maps() -> None:
        try:
            for name, text in maps.items() if os.read(reader, 1) else ():
                with open(f"/proc/{process}/{name}", "w") as file:
                    file.write(text)
        except OSError as error:
            os._exit(error.errno or 1)

    helper = fork(write_maps, [reader])
    try:
        checked(LIBC.unshare(_NEW_USER | _NEW_NETWORK))
        os.write(writer, b".")
    finally:
        os.close(reader)
        os.close(writer)
        status = os.waitpid(helper, 0)[1]
    if status:
        raise OSError(os.WEXITSTATUS(status), os.strerror(os.WEXITSTATUS(status)))
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def _identity_maps() -> dict[str, str]:
    user, group = os.geteuid(), os.getegid()
    if user:
        return {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    # Map every id, so that root keeps its access to other users' files.
    maps = {}
    for name in ("uid_map", "gid_map"):
        ranges = map(str.split, read_text(f"/proc/self/{name}").splitlines())
        maps[name] = "\n".join(f"{first} {first} {count}" for first, _, count in ranges)
    return maps


def _hint() -> str:
    for name, forbidding, allowing in _SYSCTLS:
        if read_text(f"/proc/sys/{name.replace('.', '/')}") == forbidding:
            return f"have an administrator run `sysctl -w {name}={allowing}`"
    return (
        "allow user namespaces. In a container, use a seccomp profile that permits `unshare`, "
        "or start it with --network=none"
    )

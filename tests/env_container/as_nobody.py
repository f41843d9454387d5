"""Run a command as `nobody`, with only loopback for a network. Needs root.

    python as_nobody.py COMMAND...

This Python and this checkout may be in a folder that only root can enter. In a private mount
namespace, such a folder is replaced by an empty one that holds only them.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NOBODY = 65534
NEW_MOUNTS, NEW_NETWORK = 0x20000, 0x40000000
BIND, RECURSIVE, PRIVATE = 0x1000, 0x4000, 0x40000
SET_INTERFACE_FLAGS, UP = 0x8914, 1
LIBC = ctypes.CDLL(None, use_errno=True)


def checked(status):
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount(source, target, kind, flags, options=""):
    source, target, kind, options = map(os.fsencode, (source, target, kind, options))
    checked(LIBC.mount(source, target, kind, ctypes.c_ulong(flags), options))


def show(paths):
    opened = {path: (os.open(path, os.O_PATH), path.is_dir()) for path in sorted(paths)}
    for path, (fd, is_folder) in opened.items():
        for folder in reversed(path.parents):
            if folder.exists() and not folder.stat().st_mode & 1:
                mount("tmpfs", folder, "tmpfs", 0, "mode=755")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.mkdir() if is_folder else path.touch()
            mount(f"/proc/self/fd/{fd}", path, "", BIND | RECURSIVE)


if __name__ == "__main__":
    os.umask(0o022)
    checked(LIBC.unshare(NEW_MOUNTS | NEW_NETWORK))
    mount("none", "/", "", PRIVATE | RECURSIVE)
    show({path.resolve() for path in (Path(sys.base_prefix), Path(sys.prefix), *ROOT.iterdir())})
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    os.chdir(ROOT)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    os.execv(sys.argv[1], sys.argv[1:])

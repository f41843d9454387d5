"""File operations and machine queries. Each runs in a fork, so it may block."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from . import host, paths, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def execute(request: wire.Message, data: bytes | None) -> bytes:
    """Run the operation that `request` names, and return the encoded reply."""
    op, arguments, reply = request["op"], request["arguments"], {"id": request["id"]}
    try:
        result = OPERATIONS[op](**arguments) if data is None else OPERATIONS[op](data, **arguments)
    except Exception as error:
        attempt = f"{op.replace('_', ' ')} {arguments.get('path', '')}".strip()
        return wire.encode({**reply, **wire.error_reply(error, attempt)})
    if isinstance(result, bytes):
        return wire.encode(reply, result)
    return wire.encode({**reply, "result": result})


def _read(path: str) -> bytes:
    _regular_file_mode(path)
    with open(path, "rb") as file:
        return file.read()


def _write(data: bytes, path: str, executable: bool) -> None:
    """Replace the file atomically, keeping its mode and, where allowed, its owner."""
    path = os.path.realpath(path)
    folder = os.path.dirname(path)
    _make_folder(folder)
    mode = None
    with suppress(FileNotFoundError):
        mode = _regular_file_mode(path)
    temp_path = os.path.join(folder, f".hmz-{os.urandom(6).hex()}")
    fd = os.open(temp_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else 0o600)
    try:
        with open(fd, "wb") as file:
            file.write(data)
            file.flush()
            if mode is None:
                mode = stat.S_IMODE(os.fstat(fd).st_mode)
            else:
                replaced = os.stat(path)
                with suppress(OSError):
                    os.fchown(fd, replaced.st_uid, replaced.st_gid)
            os.fchmod(fd, mode | (mode & 0o444) >> 2 if executable else mode)
            os.fsync(fd)
        os.replace(temp_path, path)
    except BaseException:
        os.unlink(temp_path)
        raise


def _make_folder(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise OSError("a file is in the way") from None


def _regular_file_mode(path: str) -> int:
    """Return a regular file's mode. Refuse anything else.

    Reading a pipe or a device could block forever, and neither may be replaced by a write.
    """
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise OSError("it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
    return stat.S_IMODE(mode)


def _probe_network() -> bool:
    from . import network

    return network.probe()


OPERATIONS: dict[str, Callable[..., object]] = {
    "read": _read,
    "write": _write,
    "make_folder": _make_folder,
    "which": paths.which,
    "resources": host.resources,
    "probe_network": _probe_network,
}

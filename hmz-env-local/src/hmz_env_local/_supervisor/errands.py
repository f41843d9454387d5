"""The requests that need no process. Each is served in a fork, where it may block."""

from __future__ import annotations

import os
import stat
from contextlib import suppress

from . import host, paths, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def answer(request: wire.Message, data: bytes | None) -> bytes:
    op, arguments, reply = request["op"], request["arguments"], {"id": request["id"]}
    try:
        result = ERRANDS[op](**arguments) if data is None else ERRANDS[op](data, **arguments)
    except Exception as error:
        attempt = f"{op.replace('_', ' ')} {arguments.get('path', '')}".strip()
        return wire.encode({**reply, **wire.refusal_of(error, attempt)})
    if isinstance(result, bytes):
        return wire.encode(reply, result)
    return wire.encode({**reply, "result": result})


def _read(path: str) -> bytes:
    _mode_of_file(path)
    with open(path, "rb") as file:
        return file.read()


def _write(data: bytes, path: str, executable: bool) -> None:
    path = os.path.realpath(path)
    folder = os.path.dirname(path)
    _make_folder(folder)
    mode = None
    with suppress(FileNotFoundError):
        mode = _mode_of_file(path)
    draft = os.path.join(folder, f".hmz-{os.urandom(6).hex()}")
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else 0o600)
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
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise


def _make_folder(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise OSError("a file is in the way") from None


def _mode_of_file(path: str) -> int:
    """A pipe or a device could be read for ever, and must not be replaced."""
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        raise OSError("it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
    return stat.S_IMODE(mode)


ERRANDS: dict[str, Callable[..., object]] = {
    "read": _read,
    "write": _write,
    "make_folder": _make_folder,
    "which": paths.which,
    "resources": host.resources,
}

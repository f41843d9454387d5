"""A run's private root folder, which holds the run folder and a TMPDIR for each fence."""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import suppress

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# Prefer a short path: programs create sockets in TMPDIR, and a socket path is limited to about 100
# bytes.
_SHORT_PATH = 20


def run_folder(root: str) -> str:
    return os.path.join(root, "run")


def make_root(variables: Mapping[str, str]) -> str:
    chosen = [path for path in [variables.get("TMPDIR", "")] if os.path.isabs(path)]
    places = sorted([*chosen, "/tmp", "/var/tmp"], key=lambda path: len(path) > _SHORT_PATH)
    for place in places:
        root = os.path.join(os.path.realpath(place), f"hmz-{os.urandom(5).hex()}")
        with suppress(OSError):
            os.mkdir(root, 0o700)
            os.mkdir(run_folder(root), 0o700)
            return root
    raise wire.RequestError(
        wire.UNAVAILABLE,
        f"cannot create a folder in {' or '.join(places)}: set TMPDIR to a writable one",
    )


def lock(root: str) -> int:
    """Create `root` if needed, and return a descriptor that holds a shared lock on it.

    The lock keeps an earlier supervisor from removing the folder.
    """
    while True:
        with suppress(FileExistsError):
            os.mkdir(root, 0o700)
        fd = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        if os.fstat(fd).st_uid != os.geteuid():
            raise wire.RequestError(wire.UNAVAILABLE, f"{root} now belongs to another user")
        # Not every file system has locks.
        with suppress(OSError):
            fcntl.flock(fd, fcntl.LOCK_SH)
        if os.path.exists(root):
            os.makedirs(run_folder(root), 0o700, exist_ok=True)
            return fd
        os.close(fd)


def stop_previous_supervisor(root: str, seconds: float) -> int:
    """Tell any supervisor still using `root` to exit, and wait up to `seconds` for it.

    Returns the FIFO on which a later supervisor will tell this one to exit.
    """
    path = os.path.join(root, "notice")
    deadline = time.monotonic() + seconds
    # Opening fails once the pipe has no reader.
    with suppress(OSError):
        while time.monotonic() < deadline:
            with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as stop_fifo:
                stop_fifo.write(b".")
            time.sleep(0.05)
    with suppress(FileNotFoundError):
        os.unlink(path)
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR)


def release(root: str, lock_fd: int) -> None:
    """Remove `root`, unless a later supervisor has locked it."""
    try:
        fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    except OSError:
        pass
    remove(root)


def remove(root: str) -> None:
    """Remove as much of `root` as possible, read-only folders included. Follow no symlinks."""
    found = [root]
    for folder in found:
        with suppress(OSError):
            os.chmod(folder, 0o700)
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    found.append(entry.path)
                else:
                    with suppress(OSError):
                        os.unlink(entry.path)
    for folder in reversed(found):
        with suppress(OSError):
            os.rmdir(folder)

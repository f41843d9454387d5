"""hmz's own folders on this machine, and the two that last as long as a run."""

from __future__ import annotations

import fcntl
import os
import sys
import time
from contextlib import suppress

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# Prefer a short path: programs create sockets in TMPDIR, and a socket path is limited to about 100
# bytes.
_SHORT_PATH = 20


def home_of(variables: Mapping[str, str]) -> str:
    return os.path.abspath(variables.get("HOME") or os.path.expanduser("~"))


def user_cache(variables: Mapping[str, str], home: str) -> str:
    default = "Library/Caches" if sys.platform == "darwin" else ".cache"
    return os.path.join(home, variables.get("XDG_CACHE_HOME") or default)


def hmz_cache(variables: Mapping[str, str], home: str) -> str:
    return hmz_folders(variables, home)[-1]


def hmz_folders(variables: Mapping[str, str], home: str) -> tuple[str, str, str]:
    """Return the folders of hmz's settings, state and cache."""
    chosen = variables.get("HMZ_HOME")
    if chosen:
        root = os.path.join(home, chosen[2:] if chosen.startswith("~/") else chosen)
        return root, root, os.path.join(root, "cache")
    return (
        os.path.join(home, variables.get("XDG_CONFIG_HOME") or ".config", "hmz"),
        os.path.join(home, variables.get("XDG_STATE_HOME") or ".local/state", "hmz"),
        os.path.join(user_cache(variables, home), "hmz"),
    )


class RunFolders:
    """The folders that are removed when a run ends.

    Attributes:
        scratch: In a temporary folder. It holds a TMPDIR for each fence.
        private: In hmz's cache, because agents can write in temporary folders. It holds the run
            folder. If the cache cannot be written, it is `scratch`.
    """

    def __init__(self, scratch: str, private: str) -> None:
        self.scratch, self.private = scratch, private
        self.run_folder = os.path.join(private, "run")

    @classmethod
    def make(cls, variables: Mapping[str, str]) -> RunFolders:
        scratch = _make_scratch(variables)
        cache = os.path.realpath(hmz_cache(variables, home_of(variables)))
        run = cls(scratch, os.path.join(cache, "live", os.path.basename(scratch)))
        try:
            run._make_run_folder()
        except OSError:
            run = cls(scratch, scratch)
            run._make_run_folder()
        return run

    def make_tmpdir(self, name: str) -> str:
        """Return the TMPDIR called `name`. An agent may have cleared /tmp, so it is made again."""
        path = os.path.join(self.scratch, name)
        for folder in (self.scratch, path):
            os.close(_open_own_folder(folder))
        return path

    def lock(self) -> int:
        """Create the folders if needed, and return a descriptor that holds a shared lock on them.

        The lock keeps an earlier supervisor from removing them.
        """
        while True:
            fd = _open_own_folder(self.scratch)
            # Not every file system has locks.
            with suppress(OSError):
                fcntl.flock(fd, fcntl.LOCK_SH)
            if os.path.exists(self.scratch):
                self._make_run_folder()
                return fd
            os.close(fd)

    def release(self, lock_fd: int) -> None:
        """Remove the folders, unless a later supervisor has locked them."""
        try:
            fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        except OSError:
            pass
        self.remove()

    def remove(self) -> None:
        # The locked folder goes last: once it is gone, a later supervisor makes both again.
        remove(self.private)
        remove(self.scratch)

    def _make_run_folder(self) -> None:
        for folder in (self.private, self.run_folder):
            os.makedirs(folder, 0o700, exist_ok=True)


def _make_scratch(variables: Mapping[str, str]) -> str:
    chosen = [path for path in [variables.get("TMPDIR", "")] if os.path.isabs(path)]
    places = sorted([*chosen, "/tmp", "/var/tmp"], key=lambda path: len(path) > _SHORT_PATH)
    for place in places:
        scratch = os.path.join(os.path.realpath(place), f"hmz-{os.urandom(5).hex()}")
        with suppress(OSError):
            os.mkdir(scratch, 0o700)
            return scratch
    raise wire.RequestError(
        wire.UNAVAILABLE,
        f"cannot create a folder in {' or '.join(places)}: set TMPDIR to a writable one",
    )


def _open_own_folder(path: str) -> int:
    """Create `path` if needed, and open it. Refuse a symlink, or another user's folder."""
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    if os.path.islink(path):
        raise wire.RequestError(wire.UNAVAILABLE, f"{path} has been replaced by a symlink")
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    if os.fstat(fd).st_uid != os.geteuid():
        raise wire.RequestError(wire.UNAVAILABLE, f"{path} now belongs to another user")
    return fd


def stop_previous_supervisor(scratch: str, seconds: float) -> int:
    """Tell any supervisor still using `scratch` to exit, and wait up to `seconds` for it.

    Returns the FIFO on which a later supervisor will tell this one to exit.
    """
    path = os.path.join(scratch, "notice")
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


def remove(root: str) -> None:
    """Remove as much of `root` as possible, read-only folders included. Follow no symlinks."""
    found = [] if os.path.islink(root) else [root]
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

"""Reads and writes in a folder that a container can write too, without following its symlinks."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

_MAX_BYTES = 1024 * 1024


class SharedFile(NamedTuple):
    """The file at `path` under `root`. The container cannot replace `root` itself."""

    root: Path
    path: Path

    def read(self) -> bytes | None:
        """Return the start of the file, or None if it is not a regular file."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), self._folder() as folder, ExitStack() as stack:
            stack.callback(os.close, fd := os.open(self.path.name, flags, dir_fd=folder))
            if stat.S_ISREG(os.fstat(fd).st_mode):
                return os.read(fd, _MAX_BYTES)
        return None

    def write(self, data: bytes, mode: int = 0o600) -> None:
        """Replace the file atomically, and make its parents."""
        temporary = f".hmz-{os.urandom(6).hex()}"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with self._folder(create=True) as folder:
            with open(os.open(temporary, flags, mode, dir_fd=folder), "wb") as file:
                file.write(data)
            os.replace(temporary, self.path.name, src_dir_fd=folder, dst_dir_fd=folder)

    def remove(self) -> None:
        """Remove the file, or else a symlink that stands for one of its parents."""
        for path in (self.path, *self.path.parents[:-1]):
            with suppress(OSError), SharedFile(self.root, path)._folder() as folder:
                os.unlink(path.name, dir_fd=folder)

    @contextmanager
    def _folder(self, *, create: bool = False) -> Iterator[int]:
        with ExitStack() as stack:
            stack.callback(os.close, fd := os.open(self.root, os.O_RDONLY | os.O_DIRECTORY))
            for name in self.path.parent.parts:
                with suppress(FileExistsError):
                    if create:
                        os.mkdir(name, 0o700, dir_fd=fd)
                fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
                stack.callback(os.close, fd)
            yield fd


def remove_matches(root: Path, glob: Path) -> None:
    """Remove whatever files under `root` a container could reach through `glob`."""
    # A glob does not find a symlink whose target exists only in the container.
    SharedFile(root, glob).remove()
    for path in list(root.glob(str(glob))):
        SharedFile(root, path.relative_to(root)).remove()


def remove_tree(root: Path) -> None:
    """Remove as much of `root` as possible. Some tools make their folders read-only."""
    for parent, folders, _ in os.walk(root):
        for folder in (Path(parent, name) for name in folders):
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)

"""Files in a dictionary, by absolute path."""

import posixpath
from collections.abc import Mapping
from pathlib import PurePosixPath

from hmz.flows import EnvError, EnvFileNotFound


def resolve(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


def is_within(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)


class Disk:
    """An in-memory file system. A folder exists if it holds a file or was created explicitly."""

    def __init__(self, files: Mapping[str, bytes] | None = None) -> None:
        self.files = dict(files or {})
        self._folders: set[str] = set()

    def read(self, path: str) -> bytes:
        if path in self.files:
            return self.files[path]
        if self.is_folder(path):
            raise EnvError(f"{path} is a folder")
        raise EnvFileNotFound(f"there is no file {path}")

    def write(self, path: str, data: bytes) -> None:
        if self.is_folder(path):
            raise EnvError(f"{path} is a folder")
        self._check_can_be_folder(posixpath.dirname(path))
        self.files[path] = data

    def make_folder(self, folder: str) -> None:
        self._check_can_be_folder(folder)
        self._folders.add(folder)

    def is_folder(self, path: str) -> bool:
        return path in self._folders or bool(self.names(path))

    def names(self, folder: str) -> set[str]:
        """Return the names of a folder's direct children."""
        inside = _relative_to(folder, dict.fromkeys([*self.files, *self._folders], b""))
        return {path.partition("/")[0] for path in inside}

    def under(self, folder: str) -> dict[str, bytes]:
        """Return the files in a folder at any depth, by relative path."""
        return _relative_to(folder, self.files)

    def replace(self, folder: str, files: Mapping[str, bytes]) -> None:
        """Replace a folder's contents with `files`."""
        for path in self.under(folder):
            del self.files[resolve(folder, path)]
        self.files.update({resolve(folder, path): data for path, data in files.items()})

    def remove(self, folder: str) -> None:
        self.replace(folder, {})
        self._folders = {path for path in self._folders if not is_within(path, folder)}

    def _check_can_be_folder(self, folder: str) -> None:
        for path in map(str, (folder, *PurePosixPath(folder).parents)):
            if path in self.files:
                raise EnvError(f"{path} is a file, not a folder")


def _relative_to(folder: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    prefix = folder.rstrip("/") + "/"
    return {
        path.removeprefix(prefix): data for path, data in files.items() if path.startswith(prefix)
    }

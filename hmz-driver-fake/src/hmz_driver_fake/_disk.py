"""Files in a dictionary, by absolute path."""

import posixpath
from collections.abc import Mapping

from hmz.flows import EnvError, EnvFileNotFound


def resolve(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(folder, path))


class Disk:
    """A folder exists by holding a file."""

    def __init__(self, files: Mapping[str, bytes] | None = None) -> None:
        self.files = dict(files or {})

    def read(self, path: str) -> bytes:
        if path in self.files:
            return self.files[path]
        if self.under(path):
            raise EnvError(f"{path} is a folder")
        raise EnvFileNotFound(f"there is no file {path}")

    def under(self, folder: str) -> dict[str, bytes]:
        """The files in a folder at any depth, by their paths from it."""
        prefix = folder.rstrip("/") + "/"
        return {
            path.removeprefix(prefix): data
            for path, data in self.files.items()
            if path.startswith(prefix)
        }

    def replace(self, folder: str, files: Mapping[str, bytes]) -> None:
        """Make `files` all that a folder holds."""
        for path in self.under(folder):
            del self.files[resolve(folder, path)]
        self.files.update({resolve(folder, path): data for path, data in files.items()})

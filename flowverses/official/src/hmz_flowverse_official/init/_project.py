"""Reading a project's files. Nothing in them is run."""

import json
import os
import subprocess
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from hmz.flows import InputError


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    """How one language's part of a project is installed and tested. Commands are shell lines."""

    program: str
    setup: str = ""
    test: str = ""
    prefix: str = ""
    """What goes before a command, `test` included, to run it with the project's dependencies."""
    notes: tuple[str, ...] = ()


class Project:
    """A folder whose files are read by name. A missing file is empty."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def has(self, *names: str) -> bool:
        """Return True if any of these files or folders exists."""
        return bool(self.first(*names))

    def first(self, *names: str) -> str:
        """Return the first of these names that exists, or ""."""
        return next((name for name in names if os.path.exists(self.folder / name)), "")

    def text(self, name: str) -> str:
        # Only ASCII words are looked for, so another encoding's accents do no harm.
        return self._parse(name, lambda data: data.decode("utf-8-sig", errors="replace")) or ""

    def toml(self, name: str) -> dict[str, Any]:
        return table(self._parse(name, lambda data: tomllib.loads(data.decode("utf-8-sig"))))

    def json(self, name: str) -> dict[str, Any]:
        return table(self._parse(name, json.loads))

    def find(self, *patterns: str) -> Iterator[Path]:
        """Yield the files with such names, relative to the folder, but none of a dependency's."""
        for parent, folders, files in os.walk(self.folder):
            if "pyvenv.cfg" in files or "conda-meta" in folders:
                folders.clear()
            folders[:] = [name for name in folders if name[0] != "." and name != "node_modules"]
            for name in files:
                if any(fnmatch(name, pattern) for pattern in patterns):
                    yield Path(parent, name).relative_to(self.folder)

    def git_says(self, *arguments: str) -> bool:
        """Return True if this git command succeeds here."""
        try:
            command = ["git", "-c", "core.fsmonitor=false", *arguments]
            return subprocess.run(command, cwd=self.folder, capture_output=True).returncode == 0
        except FileNotFoundError:
            return False

    def _parse(self, name: str, parse: Callable[[bytes], Any]) -> Any:
        file = self.folder / name
        try:
            return parse(file.read_bytes()) if file.is_file() else None
        except UnicodeDecodeError:
            raise InputError(f"{file}: this is not UTF-8 text: save it as that") from None
        except (OSError, ValueError) as error:
            problem = getattr(error, "strerror", None) or error
            raise InputError(f"{file}: {problem}: fix it, and run `hmz init` again") from None


def table(value: Any, *keys: str) -> dict[str, Any]:
    """Return the table under these keys, or an empty one if there is none."""
    for key in keys:
        value = table(value).get(key)
    return value if isinstance(value, dict) else {}

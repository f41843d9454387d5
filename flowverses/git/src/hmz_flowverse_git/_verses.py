"""Stores the added flowverses, one file each so that concurrent commands do not conflict."""

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from hmz.flows import InputError
from hmz.plugins import Folders, suggest
from hmz_flowverse_git._cache import COMMIT, Cache
from hmz_flowverse_git._remotes import Remote


@dataclass(frozen=True)
class Verse:
    url: str
    rev: str
    commit: str

    @classmethod
    def from_json(cls, text: str) -> Self:
        verse = cls(**{key: str(value) for key, value in dict(json.loads(text)).items()})
        if not re.fullmatch(COMMIT, verse.commit):
            raise ValueError(f"{verse.commit!r} is not a commit id")
        return verse

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @property
    def remote(self) -> Remote:
        return Remote(self.url, self.rev)

    def checkout(self, cache: Cache) -> Path:
        return cache.checkout(self.remote, self.commit)


class Verses:
    def __init__(self, folders: Folders) -> None:
        self._folder = folders.config / "verses"

    def names(self) -> list[str]:
        return sorted(file.stem for file in self._folder.glob("*.json"))

    def read(self, name: str) -> Verse:
        file = self._existing(name)
        try:
            return Verse.from_json(file.read_text())
        except (OSError, TypeError, ValueError):
            raise InputError(
                f"{file} cannot be read: run `hmz verse remove {name}`, and add it again"
            ) from None

    def write(self, name: str, verse: Verse) -> None:
        temp_file = self._folder / f"{name}.{os.getpid()}.draft"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            temp_file.write_text(f"{verse.to_json()}\n")
            temp_file.replace(self._folder / f"{name}.json")
        except OSError as error:
            raise InputError(f"cannot write in {self._folder}: {error.strerror}") from None

    def remove(self, name: str) -> None:
        try:
            self._existing(name).unlink()
        except OSError as error:
            raise InputError(f"cannot remove {error.filename}: {error.strerror}") from None

    def _existing(self, name: str) -> Path:
        if name not in (names := self.names()):
            raise InputError(f"no added flowverse is called {name!r}: {suggest(name, names)}")
        return self._folder / f"{name}.json"

"""What hmz hands to a plugin's implementation when it makes one."""

import asyncio
from collections.abc import Coroutine, Mapping, MutableMapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from pydantic import BaseModel, ValidationError

from hmz.flows.errors import InputError

_Model = TypeVar("_Model", bound=BaseModel)
_T = TypeVar("_T")

Level: TypeAlias = Literal["info", "warning", "summary"]
"""A notice's weight. One for the `summary` is shown when the run ends."""


@dataclass(frozen=True)
class Folders:
    """Where hmz keeps things on this machine. They may not exist yet."""

    config: Path
    state: Path
    cache: Path


@dataclass(frozen=True)
class PluginSettings:
    """The `[plugins.NAME]` tables of the user's settings."""

    file: Path
    tables: Mapping[str, Any] = field(default_factory=dict)

    def read(self, name: str, model: type[_Model]) -> _Model:
        """One plugin's table. `InputError` names the file and the key of what does not fit."""
        try:
            return model.model_validate(self.tables.get(name, {}))
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, ("plugins", name, *fault["loc"])))
            raise InputError(f"{self.file}: {key}: {fault['msg']}") from None


class Services(Protocol):
    """One run, as a plugin sees it."""

    @property
    def run(self) -> str:
        """The run's id, the same over all its resumptions."""

    @property
    def folder(self) -> Path:
        """Where the run was started."""

    @property
    def folders(self) -> Folders: ...

    @property
    def settings(self) -> PluginSettings: ...

    @property
    def pins(self) -> MutableMapping[str, str]:
        """Choices that a resumed run must make again, such as a commit. Kept in the record."""

    def notify(self, text: str, level: Level = "info") -> None:
        """Tell the user something. Safe from any thread."""

    def spawn(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        """Start a task that the run owns, and cancels once every plugin has been closed."""

"""What hmz passes to a plugin's driver, environment kind, extension or flow source."""

import asyncio
from collections.abc import Coroutine, Mapping, MutableMapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from pydantic import BaseModel, ValidationError

from hmz.flows import Permission, PermissionKind
from hmz.flows.errors import InputError
from hmz.plugins._machines import Fence

_Model = TypeVar("_Model", bound=BaseModel)
_T = TypeVar("_T")

Level: TypeAlias = Literal["info", "warning", "summary"]
"""A notice's level. A `summary` notice is shown when the run ends."""


@dataclass(frozen=True)
class Folders:
    """Where hmz keeps things on this machine. They may not exist yet."""

    config: Path
    state: Path
    cache: Path

    def work(self, run: str) -> Path:
        """Return the folder for a run's worktrees and copies. A container must mount it."""
        return self.state / "work" / run


@dataclass(frozen=True, kw_only=True)
class WorktreeSettings:
    """The `[worktree]` table: how to make a new worktree ready to work in."""

    setup: str = ""
    """A shell line to run there."""
    copy: tuple[str, ...] = ()
    """Globs of the checkout's ignored files to copy there first."""


@dataclass(frozen=True)
class PluginSettings:
    """The settings that plugins read: their own `[plugins.NAME]` tables, and a few shared ones."""

    file: Path
    tables: Mapping[str, Any] = field(default_factory=dict)
    worktree: WorktreeSettings = field(default_factory=WorktreeSettings)
    writable: tuple[str, ...] = ()
    """Paths that every role may write."""
    is_fenced: bool = True
    """False under `--no-fence`."""

    def default_fence(self, workdir: str) -> Fence:
        """Return the fence of a role with the default permission, for a project's own commands."""
        outside = PermissionKind.READ if self.is_fenced else PermissionKind.ALL
        return Fence(Permission(user=outside, system=outside), workdir, writable=self.writable)

    def read(self, name: str, model: type[_Model]) -> _Model:
        """Validate `[plugins.NAME]` as `model`. An `InputError` names the file and the bad key."""
        try:
            return model.model_validate(self.tables.get(name, {}))
        except ValidationError as error:
            detail = error.errors()[0]
            key = ".".join(map(str, ("plugins", name, *detail["loc"])))
            raise InputError(f"{self.file}: {key}: {detail['msg']}") from None


class Services(Protocol):
    """The parts of a run that a plugin may use."""

    @property
    def run(self) -> str:
        """The run's id, the same over all its resumptions."""

    @property
    def folder(self) -> Path:
        """Where the run was started."""

    @property
    def folders(self) -> Folders:
        """Where hmz keeps its settings, state and cache."""

    @property
    def settings(self) -> PluginSettings:
        """The settings that plugins read."""

    @property
    def pins(self) -> MutableMapping[str, str]:
        """Recorded choices, such as a commit, that a resumed run must reuse."""

    def notify(self, text: str, level: Level = "info") -> None:
        """Show the user a message. Safe from any thread."""

    def spawn(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        """Start a task that belongs to the run. It is cancelled after every plugin has closed."""

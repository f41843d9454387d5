"""The registry of a run's worktrees, which its pins keep across a resume."""

import asyncio
import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Literal

from hmz.plugins import Services, Workspace

if TYPE_CHECKING:
    from hmz_env_worktree._worktrees import Worktrees


@dataclass
class Worktree:
    """A worktree's entry in the run's pins, written before the worktree is created."""

    folder: str
    repository: str
    base: str
    ref: str
    """The ref that its work is saved to when the run ends."""
    saved: str = ""
    """The commit that was last saved."""
    is_removed: bool = False
    """Whether this run removed it. Whatever is in its folder now is someone else's."""
    branch: str = ""
    """The branch that it was made for."""
    is_released: bool = False
    """Whether the run's end took it off that branch, which the user may since have moved."""
    is_disposable: bool = False
    """Whether it holds no work, being temporary, or half made or half removed in hmz's folder."""

    @property
    def depth(self) -> int:
        return self.folder.count("/")

    def depends_on(self, folders: Collection[str]) -> bool:
        places = map(PurePosixPath, (self.folder, self.repository))
        return any(place.is_relative_to(folder) for place in places for folder in folders)


def place_of(workspace: Workspace) -> str:
    """Return the name of the workspace's disk: `KIND@WHERE`, or "" for this machine's.

    Machines with the same place share a disk, as containers here or a partition's Slurm jobs do.
    """
    if workspace.is_local:
        return ""
    return "@".join(filter(None, (workspace.backend, workspace.provider)))


class WorktreeRegistry:
    """The worktrees at one place, including those from before a resume.

    All the machines of that place must share one, or each would take the others' for leftovers.
    `owner` is "role" for the worktrees of `-e`, and "derived" for those of `derive_worktree`.
    """

    def __init__(self, services: Services, owner: Literal["role", "derived"], place: str) -> None:
        self.place = place
        self.host = f"{place}:" if place else ""
        """What goes before a path in a message."""
        self._pins = services.pins
        self._prefix = f"{owner} worktree {self.host}"
        self.open = {
            name.removeprefix(self._prefix): Worktree(**json.loads(value))
            for name, value in self._pins.items()
            if name.startswith(f"{self._prefix}/")
        }
        """Those that have yet to be saved or removed, by folder."""
        self.openers: dict[str, Worktrees] = {}
        """Which machine opened each folder. Another container may not have it mounted."""
        self.handed_out: set[str] = set()
        self.removed: set[str] = set()
        # git fails if it finds a worktree that another git is still creating.
        self.lock = asyncio.Lock()

    def write(self, worktree: Worktree) -> None:
        self._pins[self._prefix + worktree.folder] = json.dumps(asdict(worktree))

    def mark_removed(self, folder: str) -> None:
        """Note that the flow has removed the worktree that it was handed at `folder`."""
        del self.open[folder], self._pins[self._prefix + folder]
        self.handed_out.remove(folder)
        self.removed.add(folder)


def remote_worktrees(pins: Mapping[str, str]) -> list[str]:
    """Return the worktrees that a run left on other machines, each as `KIND@WHERE:FOLDER`."""
    prefix = "derived worktree "
    return [
        name.removeprefix(prefix)
        for name, value in pins.items()
        if name.startswith(prefix)
        and not name.startswith(f"{prefix}/")
        and not json.loads(value).get("is_removed")
    ]

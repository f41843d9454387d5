"""What a run's pins say of its worktrees."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath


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


def remote_worktrees(pins: Mapping[str, str]) -> list[str]:
    """Return the worktrees that a run created on other machines, each as `KIND@WHERE:FOLDER`."""
    prefix = "derived worktree "
    places = [name.removeprefix(prefix) for name in pins if name.startswith(prefix)]
    return [place for place in places if not place.startswith("/")]

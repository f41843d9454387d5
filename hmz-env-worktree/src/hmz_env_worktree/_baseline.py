"""Records what setting up a worktree made, so that it is not taken for an agent's work."""

import json
import posixpath
from dataclasses import asdict, dataclass, field
from typing import Self

from hmz.flows import EnvFileNotFound, WorktreeError
from hmz_env_worktree._checkout import is_top, submodules
from hmz_env_worktree._git import PATHS_PER_COMMAND, Git
from hmz_env_worktree._paths import digest, shell

_IGNORED = "!! "
# Written by merely running a check.
CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
# Print the files under the other arguments that have changed since the first was written.
_CHANGED_SINCE = f"""
cd "$1" && stamp=$2 && shift 2 || exit
for path do
    test -e "./$path" || continue
    find "./$path" \\( -name .git {" ".join(f"-o -name {name}" for name in CACHES)} \\) -prune \\
        -o ! -type d -cnewer "$stamp" -print0 || exit
done
"""


async def own_folder(git: Git) -> str:
    """Return hmz's folder for a worktree. Agents may write there, and git removes it with it."""
    return await git.git_folder() + "/hmz"


@dataclass(frozen=True)
class Changes:
    """How a worktree differs from its HEAD, and from how its set-up left it."""

    made: list[str]
    """Unignored paths that the set-up changed, and that nobody has since."""
    ignored: list[str]
    """Ignored paths that are new, or that have changed since the set-up."""
    untouched_submodules: list[str]
    has_work: bool


@dataclass(frozen=True)
class Baseline:
    """A worktree as its set-up left it. The file that holds this also marks that moment."""

    status: list[str] = field(default_factory=list)
    submodules: dict[str, str] = field(default_factory=dict)
    """The state of each cloned submodule."""

    @classmethod
    async def of(cls, git: Git) -> Self:
        return cls(await _status(git), await _submodule_states(git))

    @classmethod
    async def load(cls, git: Git) -> Self | None:
        """Return the saved baseline, or None if the worktree's set-up never finished."""
        try:
            return cls(**json.loads(await git.machine.read(await _file(git))))
        except (EnvFileNotFound, ValueError, TypeError):
            return None

    async def save(self, git: Git) -> None:
        await git.machine.write(await _file(git), json.dumps(asdict(self)).encode())

    async def changes(self, git: Git) -> Changes:
        now = await self.of(git)
        before = set(self.status)
        same = [entry for entry in now.status if entry in before]
        alike = [
            path for path, state in now.submodules.items() if self.submodules.get(path) == state
        ]
        edited = await _edited(git, [*(entry[3:].rstrip("/") for entry in same), *alike])
        made = [entry for entry in same if entry[3:].rstrip("/") not in edited]
        untouched = [path for path in alike if path not in edited]
        return Changes(
            made=[entry[3:].rstrip("/") for entry in made if not entry.startswith(_IGNORED)],
            ignored=[
                entry[3:] for entry in sorted({*now.status} - {*made}) if entry.startswith(_IGNORED)
            ],
            untouched_submodules=untouched,
            has_work=len(made) < len(now.status) or len(untouched) < len(now.submodules),
        )


async def _file(git: Git) -> str:
    return f"{await own_folder(git)}/baseline.json"


async def _status(git: Git) -> list[str]:
    options = ("--porcelain", "--no-renames", "--untracked-files=all", "--ignored=matching")
    return [
        entry
        for entry in await git.entries("status", *options, "--ignore-submodules=dirty")
        if not (entry.startswith(_IGNORED) and set(entry[3:].split("/")).intersection(CACHES))
    ]


async def _submodule_states(git: Git) -> dict[str, str]:
    states = {}
    async for path, _ in submodules(git):
        inner = git.at(f"{git.folder}/{path}")
        if await is_top(inner) and await inner.commit_of("HEAD"):
            history = await inner("rev-list", "--walk-reflogs", "HEAD")
            state = (history, await inner("show-ref", "--head"), await Baseline.of(inner))
            states[path] = digest(*state)
    return states


async def _edited(git: Git, paths: list[str]) -> set[str]:
    """Return the files under `paths` that changed after the baseline, and their folders."""
    edited = set()
    for start in range(0, len(paths), PATHS_PER_COMMAND):
        found = await shell(
            git.machine,
            _CHANGED_SINCE,
            git.folder,
            await _file(git),
            *paths[start : start + PATHS_PER_COMMAND],
            action=f"look for changes in {git.folder}",
            error_type=WorktreeError,
        )
        for path in map(posixpath.normpath, found.split("\0")[:-1]):
            while path:
                edited.add(path)
                path = posixpath.dirname(path)
    return edited

"""Changes a checkout's files to those of a commit, without destroying any.

Nothing is overwritten. Files that have been saved are removed by name, and the commit's files are
then written only where nothing is in the way.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Self

from hmz.flows import RewindError
from hmz_env_worktree._git import Git
from hmz_env_worktree._ignored import find_spared
from hmz_env_worktree._paths import parents

_ABSENT, _SYMLINK, _REPOSITORY = "000000", "120000", "160000"

# Each script takes paths as its arguments.
_REMOVE_FILES = 'rm -f "$@"'
_REMOVE_EMPTY_FOLDERS = 'rmdir "$@" 2>/dev/null; true'
_PRINT_NON_FOLDERS = r"""
for path; do
    if test -L "$path" || { test -e "$path" && ! test -d "$path"; }; then printf '%s\0' "$path"; fi
done
"""
_CLEAR_OR_PRINT = r"""
for path; do
    if test -L "$path" || test -e "$path"; then
        if other=$(find "$path" ! -type d) && test -z "$other"; then
            find "$path" -depth -type d -exec rmdir {} + || exit
        else
            printf '%s\0' "$path"
        fi
    fi
done
"""


class _Change(NamedTuple):
    path: str
    mode_now: str
    mode_then: str


@dataclass(frozen=True)
class Rewind:
    """The steps from the current files to those of `commit`. Paths are from the checkout's top."""

    staged: Git
    commit: str
    subfolder: str
    to_remove: dict[str, str]
    """The mode of each file that the commit lacks, or has another version of."""
    to_write: set[str]

    @classmethod
    async def plan(cls, staged: Git, commit: str, subfolder: str) -> Self:
        """Compare `commit` with the index of `staged`, which holds all the current files."""
        changes = await _changes(staged, commit, subfolder)
        added = [change.path for change in changes if change.mode_then == _ABSENT]
        scratch = f"{staged.machine.run_folder}/rewind-{os.urandom(8).hex()}"
        spared = await find_spared(staged, commit, added, scratch)
        await staged.machine.run(["rm", "-rf", scratch], cwd="/")
        to_remove = {
            path: mode
            for path, mode, _ in changes
            if mode not in (_ABSENT, _REPOSITORY) and path not in spared
        }
        to_write = {change.path for change in changes if change.mode_then != _ABSENT}
        return cls(staged, commit, subfolder, to_remove, to_write)

    async def current_tree(self) -> str:
        """Return a tree of the current files, with those to be removed stored byte for byte.

        `git add` converts line endings and runs clean filters, and either can drop data.
        """
        files = {path: mode for path, mode in self.to_remove.items() if mode != _SYMLINK}
        listing = "".join(f"{_c_quoted(path)}\n" for path in files)
        blobs = await self.staged(
            "hash-object", "-w", "--no-filters", "--stdin-paths", input=listing
        )
        entries = [
            f"{mode} {blob}\t{path}\0"
            for (path, mode), blob in zip(files.items(), blobs.split(), strict=True)
        ]
        await self.staged("update-index", "-z", "--index-info", input="".join(entries))
        return await self.staged("write-tree")

    async def apply(self) -> list[str]:
        """Change the files. Return the paths that still differ, because something is in the way."""
        needed = _folders_of(self.to_write)
        emptied = _folders_of(self.to_remove) - needed - set(parents(self.subfolder))
        await self._for_each(_REMOVE_FILES, self.to_remove)
        await self._for_each(_REMOVE_EMPTY_FOLDERS, sorted(emptied, reverse=True))

        non_folders = await self._for_each(_PRINT_NON_FOLDERS, needed)
        reachable = {path for path in self.to_write if non_folders.isdisjoint(parents(path))}
        free = reachable - await self._for_each(_CLEAR_OR_PRINT, reachable)
        await self.staged("read-tree", "--reset", self.commit)
        listing = "".join(f"{path}\0" for path in sorted(free))
        await self.staged("checkout-index", "--index", "-z", "--stdin", input=listing)

        blocked = self.to_write - free
        if blocked & reachable:
            blocked -= reachable.difference(await self.staged.entries("ls-files", "--modified"))
        return sorted(blocked)

    async def _for_each(self, script: str, paths: Collection[str]) -> set[str]:
        """Run `script` on `paths`, and return those that it prints."""
        if not paths:
            return set()
        done = await self.staged.machine.run(
            ["xargs", "-0", "sh", "-c", script, "sh"],
            cwd=self.staged.folder,
            input=b"".join(os.fsencode(f"./{path}\0") for path in paths),
        )
        if done.status:
            stderr = done.stderr.decode(errors="replace").strip()
            raise RewindError(f"cannot change the files in {self.staged.folder}: {stderr}")
        return {path.removeprefix("./") for path in os.fsdecode(done.stdout).split("\0")[:-1]}


async def _changes(staged: Git, commit: str, subfolder: str) -> list[_Change]:
    """Return how the staged files differ from `commit`, except those a sparse checkout omits."""
    sparse = {entry[2:] for entry in await staged.entries("ls-files", "-t") if entry[0] == "S"}
    fields = await staged.entries(
        "diff-index", "--cached", "--ignore-submodules=none", commit, "--", subfolder or "."
    )
    changes = []
    for details, path in zip(fields[::2], fields[1::2], strict=True):
        mode_then, mode_now, *_ = details.removeprefix(":").split()
        if path not in sparse:
            changes.append(_Change(path, mode_now, mode_then))
    return changes


def _folders_of(paths: Collection[str]) -> set[str]:
    return {folder for path in paths for folder in parents(path)}


def _c_quoted(path: str) -> str:
    """Quote `path` for a git command that reads one per line."""
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(path)) + '"'

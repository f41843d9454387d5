"""Copies and scratch folders, removed when their call ends or, if resumable, when the run does."""

import asyncio
import logging
import posixpath
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal, TypeAlias

from hmz.flows import ScratchError, TempCloneBusy
from hmz.plugins import EnvUse, Machine, run_shielded
from hmz_env_worktree._git import Git
from hmz_env_worktree._paths import (
    digest,
    has_files,
    real_path,
    remove_folders,
    remove_if_empty,
    safe_name,
    shell,
)
from hmz_env_worktree._worktrees import Worktrees

log = logging.getLogger("hmz.env.worktree")

Kind: TypeAlias = Literal["copy", "scratch"]

# Copy $1 to $2, and drop the original's worktree list, lock and path from the copy. Print each
# `.git` that is a pointer to a repository elsewhere (a file or symlink).
_COPY = """
mkdir -p "$2" && cp -RPp "$1/." "$2" && cd "$2" || exit
if test -d .git && ! test -L .git; then
    rm -rf .git/worktrees .git/index.lock
    git config --file .git/config --unset core.worktree 2>/dev/null
fi
find . -name .git -prune ! -type d -print0
"""


@dataclass
class FolderRegistry:
    """The temporary folders at one place. All the machines of that place share one."""

    owners: dict[str, str | None] = field(default_factory=dict)
    """Maps each folder handed out to the call that uses it, or None once that has ended."""
    kept: set[str] = field(default_factory=set)
    locks: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))


class TemporaryFolders:
    """Makes and removes the folders in `registry`. Each id names one folder per workdir."""

    def __init__(self, machine: Machine, worktrees: Worktrees, registry: FolderRegistry) -> None:
        self._machine = machine
        self._worktrees = worktrees
        self._registry = registry
        self._root = f"{worktrees.store}/temporary"

    async def derive(self, use: EnvUse, kind: Kind, id: str) -> str:
        folder = self._folder(use, kind, id)
        async with self._registry.locks[folder]:
            owner = self._registry.owners.get(folder)
            if kind == "copy" and owner not in (None, use.call):
                raise TempCloneBusy(f"another call is using the copy {id!r}: use a different id")
            is_kept = use.can_resume and await has_files(self._machine, folder)
            if folder not in self._registry.owners and not is_kept:
                await self._remove(folder)
                if kind == "copy":
                    await self._copy(use.workspace.workdir, folder)
                else:
                    await self._shell('mkdir -p "$1"', folder, action=f"make {folder}")
                log.debug("created the %s folder %s", kind, folder)
            if owner is None:
                self._registry.owners[folder] = use.call
                use.at_call_end(lambda: self._release(use, folder))
        return folder

    async def destroy(self, use: EnvUse, kind: Kind, id: str) -> None:
        folder = self._folder(use, kind, id)
        async with self._registry.locks[folder]:
            await run_shielded(self._remove(folder))

    async def aclose(self, *, finished: bool) -> None:
        if finished:
            listed = await self._machine.run(["ls", self._root], cwd="/")
            for name in listed.stdout.decode(errors="replace").split():
                await self._remove(f"{self._root}/{name}")
        await remove_if_empty(self._machine, self._root)

    def _folder(self, use: EnvUse, kind: Kind, id: str) -> str:
        return f"{self._root}/{kind}-{digest(use.workspace.workdir)}-{safe_name(str(id))}"

    async def _release(self, use: EnvUse, folder: str) -> None:
        async with self._registry.locks[folder]:
            if self._registry.owners.get(folder) == use.call:
                self._registry.owners[folder] = None
                if not use.can_resume:
                    await self._remove(folder)

    async def _copy(self, source: str, folder: str) -> None:
        if PurePosixPath(folder).is_relative_to(source):
            raise ScratchError(f"cannot copy {source}: it contains hmz's state folder")
        # Copy under a temporary name and rename, so a resumed run never sees a partial copy.
        partial_copy = f"{folder}~"
        try:
            pointers = await self._shell(_COPY, source, partial_copy, action=f"copy {source}")
            # Deepest first: git fails on a submodule whose `.git` points nowhere.
            for pointer in sorted(pointers.split("\0")[:-1], key=len, reverse=True):
                await self._give_own_repository(source, partial_copy, posixpath.dirname(pointer))
            await self._shell('mv "$1" "$2"', partial_copy, folder, action=f"make {folder}")
        except BaseException:
            await run_shielded(self._remove(folder))
            raise

    async def _give_own_repository(self, source: str, copy: str, checkout: str) -> None:
        """Give `checkout` its own repository, so that committing in it leaves the original alone.

        Do nothing if its `.git` already points inside the copy.
        """
        git = Git(self._machine, f"{copy}/{checkout}", ScratchError)
        target = await git.try_run("rev-parse", "--absolute-git-dir")
        if target and PurePosixPath(target).is_relative_to(await real_path(self._machine, copy)):
            return
        original = f"{source}/{checkout}"
        if await git.at(original).try_run("rev-parse", "--resolve-git-dir", ".git"):
            await self._shell('rm "$1/.git"', git.folder, action=f"copy {original}")
            await git("clone", "--shared", "--bare", original, ".git")
            await git("config", "core.bare", "false")
            await git("reset", "--quiet")

    async def _remove(self, folder: str) -> None:
        # Keep the folder if it contains a kept worktree, or the repository with its commits.
        if folder in self._registry.kept or await self._worktrees.finalize(within=folder):
            self._registry.kept.add(folder)
            log.debug("keeping %s: a worktree with work depends on it", folder)
        else:
            await remove_folders(self._machine, folder, f"{folder}~", error_type=ScratchError)
            self._registry.owners.pop(folder, None)

    async def _shell(self, script: str, *arguments: str, action: str) -> str:
        return await shell(
            self._machine, script, *arguments, action=action, error_type=ScratchError
        )

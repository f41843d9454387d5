"""Copies and scratch folders, which go with their call or, if that can resume, with the run."""

import asyncio
import os
import posixpath
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Literal, TypeAlias

from hmz.flows import ScratchError, TempCloneBusy
from hmz.plugins import EnvUse, Machine, run_shielded
from hmz_env_worktree._git import Git
from hmz_env_worktree._places import digest, has_files, real_path, remove_if_empty, safe_name
from hmz_env_worktree._worktrees import Worktrees

Kind: TypeAlias = Literal["copy", "scratch"]

# Some tools make their folders read-only.
_REMOVE = 'rm -rf "$@" 2>/dev/null || { chmod -R u+rwx "$@" 2>/dev/null; rm -rf "$@"; }'
# The original's list of worktrees, its locks and its path are not the copy's. It prints each
# `.git` that only points to a repository.
_COPY = """
mkdir -p "$2" && cp -RPp "$1/." "$2" && cd "$2" || exit
if test -d .git && ! test -L .git; then
    rm -rf .git/worktrees .git/index.lock
    git config --file .git/config --unset core.worktree 2>/dev/null
fi
find . -name .git -prune ! -type d -print0
"""


class Temporaries:
    """One run's temporary folders on one machine. An id means one folder for each workdir."""

    def __init__(self, machine: Machine, worktrees: Worktrees) -> None:
        self._machine = machine
        self._worktrees = worktrees
        self._root = f"{worktrees.store}/temporary"
        self._holders: dict[str, str | None] = {}
        """Each folder given out, with the call that holds it if that has not ended."""
        self._backing_work: set[str] = set()
        self._changing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def derive(self, use: EnvUse, kind: Kind, id: str) -> str:
        folder = self._folder(use, kind, id)
        async with self._changing[folder]:
            holder = self._holders.get(folder)
            if kind == "copy" and holder not in (None, use.call):
                raise TempCloneBusy(f"another call holds the copy {id!r}: give this one its own id")
            is_kept = use.can_resume and await has_files(self._machine, folder)
            if folder not in self._holders and not is_kept:
                await self._remove(folder)
                if kind == "copy":
                    await self._copy(use.workspace.workdir, folder)
                else:
                    await self._shell('mkdir -p "$1"', folder, doing=f"make {folder}")
            if holder is None:
                self._holders[folder] = use.call
                use.at_call_end(lambda: self._release(use, folder))
        return folder

    async def destroy(self, use: EnvUse, kind: Kind, id: str) -> None:
        folder = self._folder(use, kind, id)
        async with self._changing[folder]:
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
        async with self._changing[folder]:
            if self._holders.get(folder) == use.call:
                self._holders[folder] = None
                if not use.can_resume:
                    await self._remove(folder)

    async def _copy(self, source: str, folder: str) -> None:
        if PurePosixPath(folder).is_relative_to(source):
            raise ScratchError(f"{source} holds hmz's own folder, so its copy would hold itself")
        # It gets its name only once it is whole, so a resumed run never takes up half a copy.
        draft = f"{folder}~"
        try:
            pointers = await self._shell(_COPY, source, draft, doing=f"copy {source}")
            # The deepest first: git stumbles over a submodule whose `.git` leads nowhere.
            for pointer in sorted(os.fsdecode(pointers).split("\0")[:-1], key=len, reverse=True):
                await self._give_own_repository(source, draft, posixpath.dirname(pointer))
            await self._shell('mv "$1" "$2"', draft, folder, doing=f"make {folder}")
        except BaseException:
            await run_shielded(self._remove(folder))
            raise

    async def _give_own_repository(self, source: str, copy: str, checkout: str) -> None:
        """Unless the `.git` of `checkout` points within the copy: a commit would move another."""
        git = Git(self._machine, f"{copy}/{checkout}", ScratchError)
        target = await git.ask("rev-parse", "--absolute-git-dir")
        if target and PurePosixPath(target).is_relative_to(await real_path(self._machine, copy)):
            return
        original = f"{source}/{checkout}"
        if await git.at(original).ask("rev-parse", "--resolve-git-dir", ".git"):
            await self._shell('rm "$1/.git"', git.folder, doing=f"copy {original}")
            await git("clone", "--shared", "--bare", original, ".git")
            await git("config", "core.bare", "false")
            await git("reset", "--quiet")

    async def _remove(self, folder: str) -> None:
        # It may hold a worktree, or the repository that has a worktree's commits.
        if folder in self._backing_work or await self._worktrees.settle(within=folder):
            self._backing_work.add(folder)
        else:
            await self._shell(_REMOVE, folder, f"{folder}~", doing=f"remove {folder}")
            self._holders.pop(folder, None)

    async def _shell(self, script: str, *arguments: str, doing: str) -> bytes:
        done = await self._machine.run(["sh", "-c", script, "sh", *arguments], cwd="/")
        if done.status:
            raise ScratchError(f"cannot {doing}: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

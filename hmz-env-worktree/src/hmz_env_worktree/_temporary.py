"""Copies and scratch folders, which go with their call or, if that can resume, with the run."""

import asyncio
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Literal, TypeAlias

from hmz.flows import ScratchError, TempCloneBusy
from hmz.plugins import EnvUse, Machine, finish
from hmz_env_worktree._git import Git
from hmz_env_worktree._places import digest, has_files, remove_if_empty, safe_name
from hmz_env_worktree._worktrees import Worktrees

Kind: TypeAlias = Literal["copy", "scratch"]

# Some tools make their folders read-only.
_REMOVE = 'rm -rf "$@" 2>/dev/null || { chmod -R u+rwx "$@" 2>/dev/null; rm -rf "$@"; }'
# The original's list of worktrees and its locks are not the copy's.
_COPY = """
mkdir -p "$2" && cp -RPp "$1/." "$2" || exit
if test -f "$2/.git" || test -L "$2/.git"; then rm "$2/.git" && echo linked
else rm -rf "$2/.git/worktrees" "$2/.git/index.lock"; fi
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
            await finish(self._remove(folder))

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
            if await self._shell(_COPY, source, draft, doing=f"copy {source}"):
                await self._give_own_repository(source, draft)
            await self._shell('mv "$1" "$2"', draft, folder, doing=f"make {folder}")
        except BaseException:
            await finish(self._remove(folder))
            raise

    async def _give_own_repository(self, source: str, copy: str) -> None:
        """A linked worktree's `.git` only points elsewhere: a commit in the copy would move it."""
        git = Git(self._machine, copy, ScratchError)
        await git("clone", "--shared", "--bare", source, ".git")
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

"""Implements the git, temporary clone and scratch mixins on any machine."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import NamedTuple

from hmz.flows import EnvError
from hmz.plugins import EnvExtension, EnvUse, Machine, Services, Workspace, run_shielded
from hmz_env_worktree._branches import advance
from hmz_env_worktree._git import Git
from hmz_env_worktree._paths import absolute, digest, safe_name
from hmz_env_worktree._registry import WorktreeRegistry, place_of, remote_worktrees
from hmz_env_worktree._repository import Repository
from hmz_env_worktree._snapshots import Snapshots
from hmz_env_worktree._temporary import FolderRegistry, TemporaryFolders
from hmz_env_worktree._worktrees import Options, Worktrees


class _MachineFolders(NamedTuple):
    worktrees: Worktrees
    temporary_folders: TemporaryFolders


class WorktreeExtension(EnvExtension):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._machines: dict[Machine, _MachineFolders] = {}
        self._places: dict[str, tuple[WorktreeRegistry, FolderRegistry]] = {}
        self._request_counts: Counter[str] = Counter()
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def derive_worktree(
        self,
        use: EnvUse,
        *,
        ref: str | None,
        dir: str | None,
        branch: str = "",
        merge: str = "",
        temporary: bool = False,
    ) -> Workspace:
        workspace, worktrees = use.workspace, self._folders_for(use.workspace).worktrees
        place = (workspace.backend, workspace.provider, workspace.workdir)
        if branch:
            name = f"{safe_name(branch).partition('.')[0]}-{digest(*place, branch)}"
        else:
            # Count before any await, so that concurrent requests get the same names on resume.
            request = digest(use.call, *place, ref, *filter(None, (merge, temporary)))
            self._request_counts[request] += 1
            name = f"{request}-{self._request_counts[request]}"
        folder = absolute(workspace, dir) if dir else f"{worktrees.store}/{name}"
        saved_as = f"refs/hmz/work/{self.services.run}/{name}"
        options = Options(branch, merge, temporary)
        return await worktrees.open(workspace, ref, folder, saved_as, options)

    async def remove_worktree(self, use: EnvUse, workdir: str) -> str | None:
        return await run_shielded(self._folders_for(use.workspace).worktrees.remove(workdir))

    async def head(self, use: EnvUse) -> str:
        async with self._repository(use) as repository:
            return await repository.resolve("HEAD")

    async def commit_of(self, use: EnvUse, ref: str) -> str | None:
        async with self._repository(use) as repository:
            return await repository.git.commit_of(ref)

    async def commit(self, use: EnvUse, message: str) -> str | None:
        async with self._repository(use) as repository:
            return await run_shielded(repository.commit(message))

    async def diff(self, use: EnvUse, base: str | None, ref: str | None) -> str:
        async with self._repository(use) as repository:
            return await repository.diff(base, ref)

    async def merge(self, use: EnvUse, ref: str, *, keep_conflicts: bool) -> str:
        async with self._repository(use) as repository:
            return await run_shielded(repository.merge(ref, keep_conflicts=keep_conflicts))

    async def shelve(self, use: EnvUse) -> str | None:
        async with self._repository(use) as repository:
            return await run_shielded(repository.shelve())

    async def advance(self, use: EnvUse, branch: str, ref: str) -> None:
        async with self._repository(use) as repository:
            await run_shielded(advance(repository.git, branch, await repository.resolve(ref)))

    async def snapshot(self, use: EnvUse, name: str | None) -> str:
        async with self._snapshots(use) as snapshots:
            return await snapshots.take(name)

    async def rewind(self, use: EnvUse, ref: str) -> None:
        async with self._snapshots(use) as snapshots:
            await run_shielded(snapshots.rewind(ref))

    async def snapshots(self, use: EnvUse) -> list[str]:
        async with self._snapshots(use) as snapshots:
            return await snapshots.refs()

    async def derive_temp_clone(self, use: EnvUse, id: str) -> Workspace:
        source, (worktrees, temporary_folders) = use.workspace, self._folders_for(use.workspace)
        copy = await temporary_folders.derive(use, "copy", id)
        variables, problems, _ = await worktrees.helper.activate(
            source,
            copy,
            worktree=copy,
            others=[source.workdir],
            folder=f"{source.machine.run_folder}/copy-{digest(copy)}",
            venvs=[],
        )
        for problem in problems:
            self.services.notify(f"the copy {id!r} may not run its own code: {problem}", "warning")
        return replace(source, workdir=copy, variables=variables)

    async def destroy_temp_clone(self, use: EnvUse, id: str) -> None:
        await self._folders_for(use.workspace).temporary_folders.destroy(use, "copy", id)

    async def derive_scratch(self, use: EnvUse, id: str) -> str:
        return await self._folders_for(use.workspace).temporary_folders.derive(use, "scratch", id)

    async def destroy_scratch(self, use: EnvUse, id: str) -> None:
        await self._folders_for(use.workspace).temporary_folders.destroy(use, "scratch", id)

    async def aclose(self, *, finished: bool) -> None:
        async with AsyncExitStack() as closing:
            for worktrees, temporary_folders in self._machines.values():
                closing.push_async_callback(worktrees.aclose)
                closing.push_async_callback(temporary_folders.aclose, finished=finished)

    async def settle(self, local: Workspace) -> None:
        derived, temporary_folders = self._folders_for(local)
        await temporary_folders.aclose(finished=True)
        await derived.aclose()
        await Worktrees(self.services, local, WorktreeRegistry(self.services, "role", "")).aclose()
        for place in remote_worktrees(self.services.pins):
            self.services.notify(
                f"any work in {place} is kept there, since hmz does not connect to remove a record",
                "summary",
            )

    def _folders_for(self, workspace: Workspace) -> _MachineFolders:
        machine, place = workspace.machine, place_of(workspace)
        if place not in self._places:
            self._places[place] = (
                WorktreeRegistry(self.services, "derived", place),
                FolderRegistry(),
            )
        if machine not in self._machines:
            worktree_registry, folder_registry = self._places[place]
            worktrees = Worktrees(self.services, workspace, worktree_registry)
            folders = TemporaryFolders(machine, worktrees, folder_registry)
            self._machines[machine] = _MachineFolders(worktrees, folders)
        return self._machines[machine]

    @asynccontextmanager
    async def _repository(self, use: EnvUse) -> AsyncIterator[Repository]:
        workspace, worktrees = use.workspace, self._folders_for(use.workspace).worktrees
        git = Git(workspace.machine, workspace.workdir, EnvError)
        checkout = await git.checkout()
        async with self._locks[checkout.top]:
            yield worktrees.repository(git.at(checkout.top), workspace.workdir, checkout.subfolder)

    @asynccontextmanager
    async def _snapshots(self, use: EnvUse) -> AsyncIterator[Snapshots]:
        async with self._locks[use.workspace.workdir]:
            yield Snapshots(use.workspace, self.services)

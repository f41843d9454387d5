"""Creates worktrees, finds them again on resume, and keeps those that contain work."""

import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from hmz.flows import EnvError, WorktreeError
from hmz.plugins import KeptWork, Services, Workspace, forget_work, keep_work, run_shielded
from hmz_env_worktree import _branches as branches
from hmz_env_worktree._baseline import Baseline
from hmz_env_worktree._checkout import check_out, was_never_checked_out
from hmz_env_worktree._contents import Contents
from hmz_env_worktree._git import Git
from hmz_env_worktree._helper import Helper
from hmz_env_worktree._paths import (
    has_files,
    parents,
    real_path,
    remove_folders,
    remove_if_empty,
    run_store,
)
from hmz_env_worktree._registry import Worktree, WorktreeRegistry
from hmz_env_worktree._repository import Repository
from hmz_env_worktree._saving import abandoned_refs, save_work
from hmz_env_worktree._setup import SetUp, Target
from hmz_env_worktree._start import StartingCommits

log = logging.getLogger("hmz.env.worktree")


class Options(NamedTuple):
    """The arguments of `derive_worktree` that are named alike."""

    branch: str = ""
    merge: str = ""
    temporary: bool = False


_PLAIN = Options()


class Worktrees:
    """Opens and closes the worktrees in `registry`, through the machine of `workspace`."""

    def __init__(
        self, services: Services, workspace: Workspace, registry: WorktreeRegistry
    ) -> None:
        self.store = run_store(services, workspace)
        self.helper = Helper(services, workspace)
        self._services = services
        self._machine = workspace.machine
        self._is_container = workspace.is_local and workspace.is_isolated
        self._git = Git(workspace.machine, "/", WorktreeError)
        self._setup = SetUp(services, workspace, self.helper)
        self._registry = registry
        self._abandoned_refs = abandoned_refs(services.run)
        self._starts = StartingCommits(services, registry.host)

    async def open(
        self, source: Workspace, start: str | None, folder: str, ref: str, options: Options = _PLAIN
    ) -> Workspace:
        """Create or reuse a worktree at `folder`, set it up, and return `source` moved into it.

        A new worktree starts from the revision `start`. Its work is later saved to `ref`.
        """
        registry = self._registry
        git = self._git.at(source.workdir)
        checkout = await git.checkout()
        target = Target(source, checkout, folder)
        created, branch = None, options.branch
        try:
            async with registry.lock:
                if branch:
                    await self._check_branch(git, branch, folder)
                    start = await branches.tip_of(git, branch) or start
                known = None if folder in registry.handed_out else registry.open.get(folder)
                if known and known.is_disposable:
                    await self._remove(known)
                if not await has_files(self._machine, folder):
                    # Only a plain worktree starts again from where it did before a resume.
                    if not (created := None if branch or options.temporary else known):
                        base = await self._starts.choose(git, checkout, start)
                        created = Worktree(folder, checkout.repository, base, ref, branch=branch)
                    await run_shielded(self._add(created))
                elif known is None or known.is_removed or not await self._is_intact(known):
                    raise WorktreeError(
                        f"{folder} is not empty: a worktree needs a folder of its own"
                    )
                elif await was_never_checked_out(git.at(folder)):
                    created = known
                worktree = registry.open[folder]
                if worktree.branch != branch:
                    raise WorktreeError(
                        f"{folder} was made for another branch: name another folder"
                    )
                if branch and await branches.current_branch(git.at(folder)) != branch:
                    await branches.refuse_if_checked_out(git, branch)
                registry.handed_out.add(folder)
                registry.openers[folder] = self
            variables = await self._prepare(worktree, target, bool(created), options.merge)
            if branch:
                async with registry.lock:
                    await run_shielded(self._take_branch(worktree, is_new=bool(created)))
            worktree.is_disposable = options.temporary
            registry.write(worktree)
        except BaseException:
            if created:
                await run_shielded(self._discard(created))
            raise
        return replace(source, workdir=target.workdir, variables=variables)

    async def remove(self, workdir: str) -> str | None:
        """Remove the worktree that `workdir` is in. Return the ref that holds its work, if any."""
        registry = self._registry
        async with registry.lock:
            folders = {*registry.handed_out, *registry.removed}
            around = [one for one in folders if PurePosixPath(workdir).is_relative_to(one)]
            if not around:
                raise WorktreeError(f"{workdir} is not a worktree from this run's derive_worktree")
            folder = max(around, key=len)
            if folder not in registry.handed_out or not (worktree := registry.open.get(folder)):
                return None
            for other in registry.open.values():
                if other is not worktree and other.depends_on([folder]):
                    raise WorktreeError(f"{folder} holds the worktree {other.folder}: remove that")
            work = await registry.openers[folder]._finalize(worktree, force=True)
            registry.mark_removed(folder)
            forget_work(self._services, folder, registry.place)
        return work.branch or None if work else None

    def repository(self, top: Git, workdir: str, subfolder: str) -> Repository:
        """Return the checkout at `top`, whose `subfolder` is `workdir`."""
        path = PurePosixPath(workdir)
        folder = [path, *path.parents][: subfolder.count("/") + 1][-1]
        for own in self._registry.handed_out:
            if path.is_relative_to(own) and not folder.is_relative_to(own):
                # Without its `.git`, git has found a repository above it.
                raise WorktreeError(f"{own} is no longer a worktree of its repository")
        if worktree := self._registry.open.get(str(folder)):
            return Repository(top, self._abandoned_refs, worktree.branch, worktree.base)
        return Repository(top, self._abandoned_refs)

    async def finalize(self, within: str = "/") -> bool:
        """Remove the unchanged worktrees that depend on `within`, and save and report the rest.

        Returns True if any was kept.
        """
        registry = self._registry
        any_kept = False
        async with registry.lock:
            if not registry.open:
                return False
            # Match the resolved path too: a home folder is often behind a symlink.
            paths = {within, await real_path(self._machine, within)}
            # Deepest first, or a nested worktree would look like work in the outer one.
            for worktree in sorted(registry.open.values(), key=lambda one: -one.depth):
                if worktree.depends_on(paths):
                    opener = registry.openers.get(worktree.folder, self)
                    if await opener._is_unmounted(worktree.repository):
                        any_kept = True
                        continue
                    del registry.open[worktree.folder]
                    try:
                        work = await opener._finalize(worktree)
                    except EnvError as error:
                        note = f"which hmz could not save or remove: {error}"
                        work = KeptWork(folder=worktree.folder, host=registry.place, note=note)
                    log.debug("finalized the worktree %s: %s", worktree.folder, work or "removed")
                    if work:
                        any_kept = True
                        keep_work(self._services, work)
                    else:
                        forget_work(self._services, worktree.folder, registry.place)
        return any_kept

    async def aclose(self) -> None:
        await self.finalize()
        await remove_if_empty(self._machine, self.store)

    async def _is_unmounted(self, folder: str) -> bool:
        """Return True if this is a container that cannot see `folder`, which another may."""
        if not (self._is_container and os.path.isdir(folder)):
            return False
        with suppress(EnvError):
            return not await has_files(self._machine, folder)
        return False

    async def _check_branch(self, git: Git, branch: str, folder: str) -> None:
        await branches.check_name(git, branch)
        if folder in self._registry.handed_out:
            raise WorktreeError(
                f"the branch {branch!r} cannot be checked out in {folder}, which this run is "
                "using: use that worktree, or remove it first"
            )

    async def _take_branch(self, worktree: Worktree, *, is_new: bool) -> None:
        git = self._git.at(worktree.folder)
        if not (is_new or worktree.is_released):
            # The run was killed, or an agent left the branch. The next commit returns to it.
            await branches.remove_locks(git, worktree.branch)
            return
        tip = await branches.tip_of(git, worktree.branch)
        if not is_new and tip and tip != await git.commit_of("HEAD"):
            await git("checkout", "--quiet", "--detach", tip)
        await branches.attach(git, worktree.branch, self._abandoned_refs)
        worktree.is_released = False

    async def _release_branch(self, worktree: Worktree, git: Git) -> None:
        if current := await branches.current_branch(git):
            worktree.is_released = current == worktree.branch
            self._registry.write(worktree)
            await branches.detach(git)

    async def _add(self, worktree: Worktree) -> None:
        git = self._git.in_repository(worktree.repository)
        self._registry.open[worktree.folder] = worktree
        worktree.is_removed, worktree.is_disposable = False, self._is_in_store(worktree)
        self._registry.write(worktree)
        start = await git.commit_of(worktree.saved) if worktree.saved else None
        # Use --force, because a worktree that was deleted by hand is still registered.
        options = ("--detach", "--force", "--no-checkout")
        await git("worktree", "add", *options, worktree.folder, start or worktree.base)
        if self._is_container and not os.path.lexists(f"{worktree.folder}/.git"):
            raise WorktreeError(
                f"{worktree.folder} is not mounted, so its work would be lost with the container: "
                "leave out `dir`, or name a folder in the workdir or in a writable mount"
            )
        log.debug("created the worktree %s at %s", worktree.folder, start or worktree.base)

    async def _prepare(
        self, worktree: Worktree, target: Target, is_new: bool, merge: str
    ) -> dict[str, str]:
        """Finish whatever the worktree still needs, and return its variables."""
        git, host = self._git.at(worktree.folder), self._registry.host
        if is_new:
            for path in await check_out(git, git.at(target.checkout.top)):
                self._services.notify(
                    f"the submodule {host}{path} is empty in the worktree, because it lacks "
                    "the commit that the worktree needs: run `git fetch` in it",
                    "warning",
                )
            if merge:
                await Repository(git, self._abandoned_refs).merge(merge)
        await self._refuse_symlinks(target)
        await self._machine.make_folder(target.workdir)
        has_work = not is_new or bool(worktree.saved)
        has_work = has_work and (await Contents.of(git, worktree.base)).has_work
        if has_work:
            self._services.notify(
                f"continuing in {host}{worktree.folder}, which holds this run's earlier work"
            )
        if is_new or await Baseline.load(git) is None:
            await self._setup.install(target)
            # What a set-up made cannot be told from work that was there before it.
            await (Baseline() if has_work and not is_new else await Baseline.of(git)).save(git)
        return await self._setup.variables(target)

    async def _refuse_symlinks(self, target: Target) -> None:
        """Refuse a workdir behind a symlink, since the fence would open wherever that leads."""
        for folder in parents(target.checkout.subfolder):
            path = f"{target.folder}/{folder}"
            if not (await self._machine.run(["test", "-L", path], cwd="/")).status:
                raise WorktreeError(
                    f"{folder} is a symlink in the worktree, so it cannot hold the workdir: "
                    "start from a commit in which it is a folder"
                )

    async def _discard(self, worktree: Worktree) -> None:
        """Remove a worktree that was never handed out. If that fails, `finalize` reports it."""
        async with self._registry.lock:
            self._registry.handed_out.discard(worktree.folder)
            with suppress(EnvError):
                await self._remove(worktree)
                self._registry.open.pop(worktree.folder, None)

    async def _remove(self, worktree: Worktree) -> None:
        # Use --force, because git takes submodules and what the set-up made for work.
        git = self._git.in_repository(worktree.repository)
        if self._is_in_store(worktree):
            worktree.is_disposable = True
            self._registry.write(worktree)
            # git refuses to remove one that it was killed while making or removing.
            await remove_folders(self._machine, worktree.folder, error_type=WorktreeError)
            await git.try_run("worktree", "remove", "--force", "--force", worktree.folder)
        else:
            await git.remove_worktree(worktree.folder)
        worktree.is_removed, worktree.is_disposable = True, False
        self._registry.write(worktree)

    def _is_in_store(self, worktree: Worktree) -> bool:
        return PurePosixPath(worktree.folder).parent == PurePosixPath(self.store)

    async def _is_intact(self, worktree: Worktree) -> bool:
        """Return True if the folder is still a worktree of its repository.

        Without its `.git`, git would treat the folder as part of a repository above it.
        """
        try:
            checkout = await self._git.at(worktree.folder).checkout()
        except WorktreeError:
            return False
        return not checkout.subfolder and checkout.repository == worktree.repository

    async def _finalize(self, worktree: Worktree, *, force: bool = False) -> KeptWork | None:
        """Save and return the worktree's work. Remove it if it has none, or with `force`."""
        git, folder = self._git.at(worktree.folder), worktree.folder
        if worktree.is_disposable or (force and not await has_files(self._machine, folder)):
            await self._remove(worktree)
        if worktree.is_removed or not await has_files(self._machine, folder):
            return None
        if not await self._is_intact(worktree):
            raise WorktreeError("it is no longer a worktree of its repository")
        if worktree.branch:
            await self._release_branch(worktree, git)
        contents = await Contents.of(git, worktree.base)
        if not contents.has_work or await was_never_checked_out(git):
            await self._remove(worktree)
            return None
        work, unsaved = await save_work(git, worktree, contents, self._registry, self._services.run)
        if force and unsaved:
            raise WorktreeError(f"{folder} is kept: no ref holds the work in {', '.join(unsaved)}")
        if force:
            await self._remove(worktree)
        return work

"""Creates worktrees, finds them again on resume, and keeps those that contain work."""

import asyncio
import json
import logging
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import PurePosixPath
from typing import NamedTuple

from hmz.flows import EnvError, WorktreeError
from hmz.plugins import KeptWork, Services, Workspace, forget_work, keep_work, run_shielded
from hmz_env_worktree import _branches as branches
from hmz_env_worktree._baseline import Baseline
from hmz_env_worktree._checkout import check_out, was_never_checked_out
from hmz_env_worktree._contents import Contents
from hmz_env_worktree._diffstat import diffstat_of
from hmz_env_worktree._git import Git
from hmz_env_worktree._helper import Helper
from hmz_env_worktree._nested import save_nested
from hmz_env_worktree._paths import has_files, parents, real_path, remove_if_empty, run_store, shell
from hmz_env_worktree._pins import Worktree
from hmz_env_worktree._repository import Repository
from hmz_env_worktree._setup import SetUp, Target
from hmz_env_worktree._start import StartingCommits

log = logging.getLogger("hmz.env.worktree")


class Options(NamedTuple):
    """The arguments of `derive_worktree` that are named alike."""

    branch: str = ""
    merge: str = ""
    temporary: bool = False


_PLAIN = Options()


@dataclass
class _State:
    """What is known of the worktrees on one disk."""

    open_worktrees: dict[str, Worktree]
    openers: dict[str, "Worktrees"] = field(default_factory=dict)
    handed_out: set[str] = field(default_factory=set)
    removed: set[str] = field(default_factory=set)
    # git fails if it finds a worktree that another git is still creating.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Worktrees:
    """The worktrees of one `owner` on one machine, including those from before a resume.

    Containers share this machine's disk. Pass the worktrees of another machine on the same disk
    as `beside`, or each would take the other's for leftovers.
    """

    def __init__(
        self,
        services: Services,
        workspace: Workspace,
        owner: str,
        beside: "Worktrees | None" = None,
    ) -> None:
        self.store = run_store(services, workspace)
        self.helper = Helper(services, workspace)
        self._services = services
        self._machine = workspace.machine
        self._is_container = workspace.is_local and workspace.is_isolated
        self._git = Git(workspace.machine, "/", WorktreeError)
        self._setup = SetUp(services, workspace, self.helper)
        place = "@".join(filter(None, (workspace.backend, workspace.provider)))
        self._place = "" if workspace.is_local else place
        self._host = "" if workspace.is_local else f"{place}:"
        self._pin_prefix = f"{owner} worktree {self._host}"
        pinned = {
            name.removeprefix(self._pin_prefix): Worktree(**json.loads(value))
            for name, value in services.pins.items()
            if name.startswith(f"{self._pin_prefix}/")
        }
        self._abandoned_refs = f"refs/hmz/left/{services.run}"
        self._starts = StartingCommits(services, self._host)
        self._state: _State = beside._state if beside else _State(pinned)
        self._open_worktrees, self._openers = self._state.open_worktrees, self._state.openers
        self._handed_out, self._removed = self._state.handed_out, self._state.removed
        self._lock = self._state.lock

    async def open(
        self, source: Workspace, start: str | None, folder: str, ref: str, options: Options = _PLAIN
    ) -> Workspace:
        """Create or reuse a worktree at `folder`, set it up, and return `source` moved into it.

        A new worktree starts from the revision `start`. Its work is later saved to `ref`.
        """
        git = self._git.at(source.workdir)
        checkout = await git.checkout()
        target = Target(source, checkout, folder)
        created, branch = None, options.branch
        try:
            async with self._lock:
                if branch:
                    await self._check_branch(git, branch, folder)
                    start = await branches.tip_of(git, branch) or start
                known = None if folder in self._handed_out else self._open_worktrees.get(folder)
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
                worktree = self._open_worktrees[folder]
                if worktree.branch != branch:
                    raise WorktreeError(
                        f"{folder} was made for another branch: name another folder"
                    )
                if branch and await branches.current_branch(git.at(folder)) != branch:
                    await branches.refuse_if_checked_out(git, branch)
                self._handed_out.add(folder)
                self._openers[folder] = self
            variables = await self._prepare(worktree, target, bool(created), options.merge)
            if branch:
                async with self._lock:
                    await run_shielded(self._take_branch(worktree, is_new=bool(created)))
            worktree.is_disposable = options.temporary
            self._write_pin(worktree)
        except BaseException:
            if created:
                await run_shielded(self._discard(created))
            raise
        return replace(source, workdir=target.workdir, variables=variables)

    async def remove(self, workdir: str) -> str | None:
        """Remove the worktree that `workdir` is in. Return the ref that holds its work, if any."""
        async with self._lock:
            folders = {*self._handed_out, *self._removed}
            around = [one for one in folders if PurePosixPath(workdir).is_relative_to(one)]
            if not around:
                raise WorktreeError(f"{workdir} is not a worktree from this run's derive_worktree")
            folder = max(around, key=len)
            if folder not in self._handed_out or not (worktree := self._open_worktrees.get(folder)):
                return None
            for other in self._open_worktrees.values():
                if other is not worktree and other.depends_on([folder]):
                    raise WorktreeError(f"{folder} holds the worktree {other.folder}: remove that")
            work = await self._openers[folder]._finalize(worktree, force=True)
            del self._open_worktrees[folder], self._services.pins[self._pin_prefix + folder]
            forget_work(self._services, folder, self._place)
            self._handed_out.remove(folder)
            self._removed.add(folder)
        return work.branch or None if work else None

    def repository(self, top: Git, workdir: str, subfolder: str) -> Repository:
        """Return the checkout at `top`, whose `subfolder` is `workdir`."""
        path = PurePosixPath(workdir)
        folder = [path, *path.parents][: subfolder.count("/") + 1][-1]
        for own in self._handed_out:
            if path.is_relative_to(own) and not folder.is_relative_to(own):
                # Without its `.git`, git has found a repository above it.
                raise WorktreeError(f"{own} is no longer a worktree of its repository")
        if worktree := self._open_worktrees.get(str(folder)):
            return Repository(top, self._abandoned_refs, worktree.branch, worktree.base)
        return Repository(top, self._abandoned_refs)

    async def finalize(self, within: str = "/") -> bool:
        """Remove the unchanged worktrees that depend on `within`, and save and report the rest.

        Returns True if any was kept.
        """
        any_kept = False
        async with self._lock:
            if not self._open_worktrees:
                return False
            # Match the resolved path too: a home folder is often behind a symlink.
            paths = {within, await real_path(self._machine, within)}
            # Deepest first, or a nested worktree would look like work in the outer one.
            for worktree in sorted(self._open_worktrees.values(), key=lambda one: -one.depth):
                if worktree.depends_on(paths):
                    opener = self._openers.get(worktree.folder, self)
                    if await opener._is_unmounted(worktree.repository):
                        any_kept = True
                        continue
                    del self._open_worktrees[worktree.folder]
                    try:
                        work = await opener._finalize(worktree)
                    except EnvError as error:
                        note = f"which hmz could not save or remove: {error}"
                        work = KeptWork(folder=worktree.folder, host=self._place, note=note)
                    log.debug("finalized the worktree %s: %s", worktree.folder, work or "removed")
                    if work:
                        any_kept = True
                        keep_work(self._services, work)
                    else:
                        forget_work(self._services, worktree.folder, self._place)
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
        if folder in self._handed_out:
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
            self._write_pin(worktree)
            await branches.detach(git)

    async def _add(self, worktree: Worktree) -> None:
        git = self._git.in_repository(worktree.repository)
        self._open_worktrees[worktree.folder] = worktree
        worktree.is_removed, worktree.is_disposable = False, self._is_in_store(worktree)
        self._write_pin(worktree)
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
        git = self._git.at(worktree.folder)
        if is_new:
            for path in await check_out(git, git.at(target.checkout.top)):
                self._services.notify(
                    f"the submodule {self._host}{path} is empty in the worktree, because it lacks "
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
                f"continuing in {self._host}{worktree.folder}, which holds this run's earlier work"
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
        async with self._lock:
            self._handed_out.discard(worktree.folder)
            with suppress(EnvError):
                await self._remove(worktree)
                self._open_worktrees.pop(worktree.folder, None)

    async def _remove(self, worktree: Worktree) -> None:
        # Use --force, because git takes submodules and what the set-up made for work.
        git = self._git.in_repository(worktree.repository)
        if self._is_in_store(worktree):
            worktree.is_disposable = True
            self._write_pin(worktree)
            # git refuses to remove one that it was killed while making or removing.
            folder, action = worktree.folder, f"remove {worktree.folder}"
            await shell(
                self._machine, 'rm -rf "$1"', folder, action=action, error_type=WorktreeError
            )
            await git.try_run("worktree", "remove", "--force", "--force", folder)
        else:
            await git("worktree", "remove", "--force", worktree.folder)
        worktree.is_removed, worktree.is_disposable = True, False
        self._write_pin(worktree)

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
        head, visited, tree, nested, _ = contents
        tip = head
        if tree is not None:
            tip = await git.commit(tree, head, f"Keep the uncommitted work of {self._services.run}")
        left = await self._save_abandoned_commits(git, visited, tip, worktree.base)
        unsaved = [
            one.path
            for one in nested
            if not await save_nested(git, one, worktree.base, self._abandoned_refs)
        ]
        notes, branch, diffstat = [], "", ""
        if unsaved:
            notes.append(f"the work in {', '.join(unsaved)} is only there, and will not be merged")
        if tip != worktree.base:
            if worktree.branch and tip == await branches.tip_of(git, worktree.branch):
                branch = worktree.branch
            else:
                branch = (await self._save(worktree, git, tip, head)).removeprefix("refs/heads/")
            diffstat = await diffstat_of(git, worktree.base, tip)
        elif left:
            notes.append(
                f"with nothing to merge; commits no longer on its HEAD are saved as: {left}"
            )
        elif not unsaved:
            notes.append("with nothing to merge: only ignored files, submodules or undone changes")
        if force and unsaved:
            raise WorktreeError(f"{folder} is kept: no ref holds the work in {', '.join(unsaved)}")
        if force:
            await self._remove(worktree)
        return KeptWork(
            folder=folder, host=self._place, branch=branch, diffstat=diffstat, note="; ".join(notes)
        )

    async def _save_abandoned_commits(self, git: Git, visited: set[str], *held: str) -> str:
        """Create refs for commits that only the reflog holds, since it goes with the worktree."""
        elsewhere = ("--not", *held, "--branches", "--tags", "--remotes")
        listed = await git("rev-list", "--parents", *visited, *elsewhere)
        lines = [line.split() for line in listed.splitlines()]
        parents = {parent for line in lines for parent in line[1:]}
        tips = [line[0] for line in lines if line[0] not in parents]
        refs = {f"{self._abandoned_refs}/{tip[:12]}": tip for tip in tips}
        for ref, tip in refs.items():
            await git("update-ref", ref, tip)
        return " ".join(refs)

    async def _save(self, worktree: Worktree, git: Git, tip: str, head: str) -> str:
        """Save `tip` to a ref and return its name. Never move a ref: the user may rely on it."""
        # git cannot have both a branch `hmz` and branches under `hmz/`.
        if await git.commit_of("refs/heads/hmz"):
            worktree.ref = worktree.ref.replace("refs/heads/hmz/", "refs/heads/hmz-")
        ref, numbers = worktree.ref, count(2)
        while taken := await git.commit_of(ref):
            is_same = await git.try_run("diff-tree", "--quiet", taken, tip) is not None
            if is_same and await git.is_ancestor(head, taken):
                break
            ref = f"{worktree.ref}-{next(numbers)}"
        else:
            await git("update-ref", ref, tip, "")
        worktree.saved = taken or tip
        self._write_pin(worktree)
        return ref

    def _write_pin(self, worktree: Worktree) -> None:
        self._services.pins[self._pin_prefix + worktree.folder] = json.dumps(asdict(worktree))

"""Making worktrees, finding them again on resume, and keeping those that hold work."""

import asyncio
import json
import posixpath
import shlex
from collections.abc import Collection
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import PurePosixPath

from hmz.flows import EnvError, WorktreeError
from hmz.plugins import Services, Workspace, run_shielded
from hmz_env_worktree._git import Checkout, Git
from hmz_env_worktree._nested import find_nested, save_nested
from hmz_env_worktree._places import has_files, real_path, remove_if_empty, run_store

_REDIRECTING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


@dataclass
class Worktree:
    """What is pinned of one, from before it is made."""

    folder: str
    repository: str
    base: str
    ref: str
    """Where its work goes when the run ends."""
    saved: str = ""
    """The commit that last went there."""

    @property
    def depth(self) -> int:
        return self.folder.count("/")

    def depends_on(self, folders: Collection[str]) -> bool:
        places = map(PurePosixPath, (self.folder, self.repository))
        return any(place.is_relative_to(folder) for place in places for folder in folders)


class Worktrees:
    """The worktrees that one `owner` has on one machine, over all the resumptions of a run.

    Machines that share a disk, as in a cluster, share `reported`, so the summary names each once.
    """

    def __init__(
        self, services: Services, workspace: Workspace, owner: str, reported: set[str]
    ) -> None:
        self.store = run_store(services, workspace)
        self._services = services
        self._machine = workspace.machine
        self._git = Git(workspace.machine, "/", WorktreeError)
        place = "@".join(filter(None, (workspace.backend, workspace.provider)))
        self._host = "" if workspace.is_local else f"{place}:"
        self._pin = f"{owner} worktree {self._host}"
        self._unsettled = {
            name.removeprefix(self._pin): Worktree(**json.loads(value))
            for name, value in services.pins.items()
            if name.startswith(f"{self._pin}/")
        }
        self._left = f"refs/hmz/left/{services.run}"
        self._reported = reported
        self._given: set[str] = set()
        self._warned: set[str] = set()
        # git trips over a worktree that another git is still making.
        self._changing = asyncio.Lock()

    async def open(self, source: str, start: str | None, folder: str, ref: str) -> str:
        """The counterpart of the folder `source` in a worktree at `folder`, made from `start`."""
        git = self._git.at(source)
        checkout = await git.checkout()
        async with self._changing:
            known = None if folder in self._given else self._unsettled.get(folder)
            if not await has_files(self._machine, folder):
                base = known.base if known else await self._resolve(git, start)
                if known is None:
                    await self._warn_of_surprises(git, checkout, start)
                    await self._warn_if_empty(git, checkout, base)
                await run_shielded(
                    self._add(known or Worktree(folder, checkout.repository, base, ref))
                )
            elif known is None or not await self._is_intact(known):
                raise WorktreeError(f"{folder} is not empty: a worktree needs a folder of its own")
            self._given.add(folder)
        workdir = posixpath.normpath(posixpath.join(folder, checkout.subfolder))
        await self._machine.make_folder(workdir)
        return workdir

    async def settle(self, within: str = "/") -> bool:
        """Remove the untouched worktrees that depend on the folder `within`, and report the rest.

        Gives whether any was kept.
        """
        any_kept = False
        async with self._changing:
            if not self._unsettled:
                return False
            # A home folder is often behind a link.
            spellings = {within, await real_path(self._machine, within)}
            # The deepest first: one that lies in another would pass for that one's work.
            for worktree in sorted(self._unsettled.values(), key=lambda one: -one.depth):
                if worktree.depends_on(spellings):
                    del self._unsettled[worktree.folder]
                    try:
                        note = await self._settle(worktree)
                    except EnvError as error:
                        note = f"{self._host}{worktree.folder} is left as it is: {error}"
                    any_kept = any_kept or bool(note)
                    if note and note not in self._reported:
                        self._reported.add(note)
                        self._services.notify(note, "summary")
        return any_kept

    async def aclose(self) -> None:
        await self.settle()
        await remove_if_empty(self._machine, self.store)

    async def _resolve(self, git: Git, start: str | None) -> str:
        if commit := await git.commit_of(start or "HEAD"):
            return commit
        if start and await git.commit_of("HEAD"):
            raise WorktreeError(f"{start!r} is no branch, tag or commit in {git.folder}")
        raise WorktreeError(f"{git.folder} has no commit for a worktree to start from: make one")

    async def _warn_of_surprises(self, git: Git, checkout: Checkout, start: str | None) -> None:
        if start not in (None, "", "HEAD") or checkout.top in self._warned:
            return
        self._warned.add(checkout.top)
        if await git("status", "--porcelain", "--untracked-files=normal"):
            self._services.notify(
                f"uncommitted changes in {self._host}{checkout.top} are not in the worktree, "
                "which starts from its last commit",
                "warning",
            )
        if names := [name for name in _REDIRECTING_VARIABLES if name in self._machine.variables]:
            self._services.notify(
                f"an agent's own git commands will miss its worktree: unset {', '.join(names)}",
                "warning",
            )

    async def _warn_if_empty(self, git: Git, checkout: Checkout, base: str) -> None:
        if not checkout.subfolder or git.folder in self._warned:
            return
        if await git.ask("cat-file", "-e", f"{base}:{checkout.subfolder}") is None:
            self._warned.add(git.folder)
            self._services.notify(
                f"{self._host}{git.folder} starts empty in the worktree, as the commit of "
                f"{checkout.top} that it is made from has no such folder",
                "warning",
            )

    async def _add(self, worktree: Worktree) -> None:
        git = self._git.in_repository(worktree.repository)
        self._unsettled[worktree.folder] = worktree
        self._remember(worktree)
        start = await git.commit_of(worktree.saved) if worktree.saved else None
        # Forced, since a folder that was deleted by hand is still registered.
        await git("worktree", "add", "--detach", "--force", worktree.folder, start or worktree.base)

    async def _is_intact(self, worktree: Worktree) -> bool:
        """Without its `.git`, git would take the folder for part of a repository above it."""
        try:
            checkout = await self._git.at(worktree.folder).checkout()
        except WorktreeError:
            return False
        return not checkout.subfolder and checkout.repository == worktree.repository

    async def _settle(self, worktree: Worktree) -> str | None:
        """What the summary should say of it, unless it has gone."""
        git, folder = self._git.at(worktree.folder), worktree.folder
        if not await has_files(self._machine, folder):
            return None
        if not await self._is_intact(worktree):
            raise WorktreeError("it is no longer a worktree of its repository")
        head = await git("rev-parse", "HEAD")
        status = await git("status", "--porcelain", "--untracked-files=normal", "--ignored")
        # The reflog alone knows of commits that HEAD has been moved away from.
        visited = {head, *(await git("rev-list", "--walk-reflogs", "HEAD")).split()}
        async with git.staging_all() as staged:
            tree = await staged("write-tree")
            nested = await find_nested(staged, tree)
        tip = head
        if tree != await git("rev-parse", f"{head}^{{tree}}"):
            tip = await git.commit(tree, head, f"Keep the uncommitted work of {self._services.run}")
        if visited | {tip} == {worktree.base} and not status and not nested:
            await git.in_repository(worktree.repository)("worktree", "remove", folder)
            return None
        kept = f"work is kept in {self._host}{folder}"
        left = await self._save_left_behind(git, visited, tip, worktree.base)
        unsaved = [
            one.path for one in nested if not await save_nested(git, one, worktree.base, self._left)
        ]
        if unsaved:
            kept += f" (the work in {', '.join(unsaved)} is only there: no merge brings it)"
        if tip != worktree.base:
            name = (await self._save(worktree, git, tip, head)).removeprefix("refs/heads/")
            return f"{kept}; to merge it: git merge {shlex.quote(name)}"
        if left:
            return f"{kept}, with nothing to merge but commits that it moved away from: {left}"
        if unsaved:
            return kept
        return f"{kept}, with nothing to merge: only ignored files, submodules or undone changes"

    async def _save_left_behind(self, git: Git, visited: set[str], *held: str) -> str:
        """Refs for the commits that only its reflog holds, as that goes when the worktree does."""
        elsewhere = ("--not", *held, "--branches", "--tags", "--remotes")
        listed = await git("rev-list", "--parents", *visited, *elsewhere)
        lines = [line.split() for line in listed.splitlines()]
        parents = {parent for line in lines for parent in line[1:]}
        tips = [line[0] for line in lines if line[0] not in parents]
        refs = {f"{self._left}/{tip[:12]}": tip for tip in tips}
        for ref, tip in refs.items():
            await git("update-ref", ref, tip)
        return " ".join(refs)

    async def _save(self, worktree: Worktree, git: Git, tip: str, head: str) -> str:
        """A ref that holds `tip`. None is ever moved: the user may have built on it."""
        # A branch's name cannot also be a folder of branches.
        if await git.commit_of("refs/heads/hmz"):
            worktree.ref = worktree.ref.replace("refs/heads/hmz/", "refs/heads/hmz-")
        ref, numbers = worktree.ref, count(2)
        while taken := await git.commit_of(ref):
            is_same = await git.ask("diff-tree", "--quiet", taken, tip) is not None
            if is_same and await git.ask("merge-base", "--is-ancestor", head, taken) is not None:
                break
            ref = f"{worktree.ref}-{next(numbers)}"
        else:
            await git("update-ref", ref, tip, "")
        worktree.saved = taken or tip
        self._remember(worktree)
        return ref

    def _remember(self, worktree: Worktree) -> None:
        self._services.pins[self._pin + worktree.folder] = json.dumps(asdict(worktree))

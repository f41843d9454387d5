"""Creates worktrees, finds them again on resume, and keeps those that contain work."""

import asyncio
import json
import logging
import posixpath
import shlex
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import PurePosixPath

from hmz.flows import EnvError, WorktreeError
from hmz.plugins import Services, Workspace, run_shielded
from hmz_env_worktree._git import Checkout, Git
from hmz_env_worktree._nested import find_nested, save_nested
from hmz_env_worktree._paths import has_files, real_path, remove_if_empty, run_store

log = logging.getLogger("hmz.env.worktree")

_REDIRECTING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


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


class Worktrees:
    """The worktrees of one `owner` on one machine, including those from before a resume.

    Machines that share a disk, as in a cluster, share the `reported` set, so that the summary
    mentions each worktree once.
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
        self._pin_prefix = f"{owner} worktree {self._host}"
        self._open_worktrees = {
            name.removeprefix(self._pin_prefix): Worktree(**json.loads(value))
            for name, value in services.pins.items()
            if name.startswith(f"{self._pin_prefix}/")
        }
        self._abandoned_refs = f"refs/hmz/left/{services.run}"
        self._reported = reported
        self._handed_out: set[str] = set()
        self._warned: set[str] = set()
        # git fails if it finds a worktree that another git is still creating.
        self._lock = asyncio.Lock()

    async def open(self, source: str, start: str | None, folder: str, ref: str) -> str:
        """Create or reuse a worktree at `folder`, and return the path in it that matches `source`.

        A new worktree starts from the revision `start`. Its work is later saved to `ref`.
        """
        git = self._git.at(source)
        checkout = await git.checkout()
        async with self._lock:
            known = None if folder in self._handed_out else self._open_worktrees.get(folder)
            if not await has_files(self._machine, folder):
                base = known.base if known else await self._resolve(git, start)
                if known is None:
                    await self._warn_about_checkout(git, checkout, start)
                    await self._warn_if_empty(git, checkout, base)
                await run_shielded(
                    self._add(known or Worktree(folder, checkout.repository, base, ref))
                )
            elif known is None or known.is_removed or not await self._is_intact(known):
                raise WorktreeError(f"{folder} is not empty: a worktree needs a folder of its own")
            self._handed_out.add(folder)
        workdir = posixpath.normpath(posixpath.join(folder, checkout.subfolder))
        await self._machine.make_folder(workdir)
        return workdir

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
                    del self._open_worktrees[worktree.folder]
                    try:
                        note = await self._finalize(worktree)
                    except EnvError as error:
                        note = f"could not save or remove {self._host}{worktree.folder}: {error}"
                    log.debug("finalized the worktree %s: %s", worktree.folder, note or "removed")
                    any_kept = any_kept or bool(note)
                    if note and note not in self._reported:
                        self._reported.add(note)
                        self._services.notify(note, "summary")
        return any_kept

    async def aclose(self) -> None:
        await self.finalize()
        await remove_if_empty(self._machine, self.store)

    async def _resolve(self, git: Git, start: str | None) -> str:
        if commit := await git.commit_of(start or "HEAD"):
            return commit
        if start and await git.commit_of("HEAD"):
            raise WorktreeError(f"{start!r} is not a branch, tag or commit in {git.folder}")
        raise WorktreeError(f"{git.folder} has no commit to start a worktree from: commit first")

    async def _warn_about_checkout(self, git: Git, checkout: Checkout, start: str | None) -> None:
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
                f"an agent's git commands will not use its worktree: unset {', '.join(names)}",
                "warning",
            )

    async def _warn_if_empty(self, git: Git, checkout: Checkout, base: str) -> None:
        if not checkout.subfolder or git.folder in self._warned:
            return
        if await git.try_run("cat-file", "-e", f"{base}:{checkout.subfolder}") is None:
            self._warned.add(git.folder)
            self._services.notify(
                f"{self._host}{git.folder} starts empty in the worktree, because the starting "
                f"commit of {checkout.top} has no such folder",
                "warning",
            )

    async def _add(self, worktree: Worktree) -> None:
        git = self._git.in_repository(worktree.repository)
        self._open_worktrees[worktree.folder] = worktree
        worktree.is_removed = False
        self._write_pin(worktree)
        start = await git.commit_of(worktree.saved) if worktree.saved else None
        # Use --force, because a worktree that was deleted by hand is still registered.
        await git("worktree", "add", "--detach", "--force", worktree.folder, start or worktree.base)
        log.debug("created the worktree %s at %s", worktree.folder, start or worktree.base)

    async def _is_intact(self, worktree: Worktree) -> bool:
        """Return True if the folder is still a worktree of its repository.

        Without its `.git`, git would treat the folder as part of a repository above it.
        """
        try:
            checkout = await self._git.at(worktree.folder).checkout()
        except WorktreeError:
            return False
        return not checkout.subfolder and checkout.repository == worktree.repository

    async def _finalize(self, worktree: Worktree) -> str | None:
        """Remove the worktree, or save its work. Return the summary line, or None if it is gone."""
        git, folder = self._git.at(worktree.folder), worktree.folder
        if worktree.is_removed or not await has_files(self._machine, folder):
            return None
        if not await self._is_intact(worktree):
            raise WorktreeError("it is no longer a worktree of its repository")
        head = await git("rev-parse", "HEAD")
        status = await git("status", "--porcelain", "--untracked-files=normal", "--ignored")
        # Only the reflog records commits that HEAD has moved away from.
        visited = {head, *(await git("rev-list", "--walk-reflogs", "HEAD")).split()}
        async with git.staging_all() as staged:
            tree = await staged("write-tree")
            nested = await find_nested(staged, tree)
        tip = head
        if tree != await git("rev-parse", f"{head}^{{tree}}"):
            tip = await git.commit(tree, head, f"Keep the uncommitted work of {self._services.run}")
        if visited | {tip} == {worktree.base} and not status and not nested:
            await git.in_repository(worktree.repository)("worktree", "remove", folder)
            worktree.is_removed = True
            self._write_pin(worktree)
            return None
        kept = f"work is kept in {self._host}{folder}"
        left = await self._save_abandoned_commits(git, visited, tip, worktree.base)
        unsaved = [
            one.path
            for one in nested
            if not await save_nested(git, one, worktree.base, self._abandoned_refs)
        ]
        if unsaved:
            kept += f" (the work in {', '.join(unsaved)} is only there, and will not be merged)"
        if tip != worktree.base:
            name = (await self._save(worktree, git, tip, head)).removeprefix("refs/heads/")
            return f"{kept}; to merge it: git merge {shlex.quote(name)}"
        if left:
            return (
                f"{kept}, with nothing to merge; commits no longer on its HEAD are saved as: {left}"
            )
        if unsaved:
            return kept
        return f"{kept}, with nothing to merge: only ignored files, submodules or undone changes"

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
            if (
                is_same
                and await git.try_run("merge-base", "--is-ancestor", head, taken) is not None
            ):
                break
            ref = f"{worktree.ref}-{next(numbers)}"
        else:
            await git("update-ref", ref, tip, "")
        worktree.saved = taken or tip
        self._write_pin(worktree)
        return ref

    def _write_pin(self, worktree: Worktree) -> None:
        self._services.pins[self._pin_prefix + worktree.folder] = json.dumps(asdict(worktree))

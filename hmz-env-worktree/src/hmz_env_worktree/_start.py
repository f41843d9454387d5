"""Chooses the commit that a worktree starts from, and warns of what it will lack."""

from hmz.flows import WorktreeError
from hmz.plugins import Services
from hmz_env_worktree._git import Checkout, Git

_REDIRECTING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


class StartingCommits:
    """Gives each warning once. `host` is what goes before a path in them."""

    def __init__(self, services: Services, host: str) -> None:
        self._services = services
        self._host = host
        self._warned: set[str] = set()

    async def choose(self, git: Git, checkout: Checkout, start: str | None) -> str:
        base = await self._resolve(git, start)
        await self._warn_about_checkout(git, checkout, start)
        await self._warn_if_empty(git, checkout, base)
        return base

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
        # A run reads its flows and settings from the checkout, committed or not.
        paths = (":/", ":(top,exclude,glob)**/.hmz/**")
        status = ("status", "--porcelain", "--untracked-files=all", "--", *paths)
        if await git.with_pathspec_magic()(*status):
            self._services.notify(
                f"uncommitted changes in {self._host}{checkout.top} are not in the worktree, "
                "which starts from its last commit",
                "warning",
            )
        if names := [name for name in _REDIRECTING_VARIABLES if name in git.machine.variables]:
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

"""Snapshots of a workdir. Each is a commit on top of HEAD, under a ref that is not a branch."""

from dataclasses import replace

from hmz.flows import RewindError
from hmz.plugins import Workspace
from hmz_env_worktree._git import Checkout, Git
from hmz_env_worktree._paths import digest, safe_name

_NO_FILES = "did not match any file"


class Snapshots:
    """One run's snapshots of one workdir. Do not call its methods concurrently."""

    def __init__(self, workspace: Workspace, run: str) -> None:
        self._git = Git(workspace.machine, workspace.workdir, RewindError)
        # Refs are shared by all the worktrees of a repository, and by all the runs in it.
        self._prefix = f"refs/hmz/snapshots/{run}/{digest(workspace.workdir)}/"

    async def take(self, name: str | None) -> str:
        git = self._git
        number = max(await self._refs_by_number(), default=0) + 1
        checkout = await git.checkout()
        await self._refuse_if_ignored(checkout)
        async with git.at(checkout.top).staging_all() as staged:
            tree = await staged("write-tree")
        title = "".join(filter(str.isprintable, name or "")).strip() or "Snapshot"
        commit = await git.commit(tree, await git.commit_of("HEAD"), f"{title}\n\nNumber {number}")
        ref = self._prefix + (safe_name(name) if name else str(number))
        await git("update-ref", ref, commit)
        return ref

    async def refs(self) -> list[str]:
        return [ref for _, ref in sorted((await self._refs_by_number()).items())]

    async def rewind(self, ref: str) -> None:
        git = self._git
        checkout = await git.checkout()
        commit = await git.commit_of(self._prefix + safe_name(ref)) or await git.commit_of(ref)
        if commit is None:
            raise RewindError(
                f"{ref!r} is not a snapshot or commit of {git.folder}: use `snapshot`'s result"
            )
        restore = ("restore", f"--source={commit}", "--staged", "--worktree")
        scope = ("--", checkout.subfolder or ".")
        async with git.at(checkout.top).staging_all() as staged:
            # Restore the old ignore rules before deleting anything. A file that the old or new
            # rules ignore is in no snapshot, so deleting it would lose it for good.
            await staged(*restore, "--overlay", *scope, tolerate=_NO_FILES)
            ignored = await staged.entries(
                "ls-files", "--cached", "--ignored", "--exclude-standard"
            )
            await staged.update_index("--force-remove", ignored)
            await staged(*restore, *scope, tolerate=_NO_FILES)
        await git.machine.make_folder(git.folder)

    async def _refuse_if_ignored(self, checkout: Checkout) -> None:
        git = replace(self._git, variables={"GIT_LITERAL_PATHSPECS": "0"})
        folder = f"./{checkout.subfolder.rstrip('/')}"
        if checkout.subfolder and await git.at(checkout.top).try_run("check-ignore", folder):
            raise RewindError(
                f"{git.folder} is ignored by the repository at {checkout.top}, so a snapshot "
                "would hold none of it: run `git init` there"
            )

    async def _refs_by_number(self) -> dict[int, str]:
        await self._git.checkout()
        listed = await self._git("for-each-ref", "--format=%(refname) %(body)", self._prefix)
        lines = (line.split() for line in listed.splitlines() if line)
        return {int(number): ref for ref, _, number in lines}

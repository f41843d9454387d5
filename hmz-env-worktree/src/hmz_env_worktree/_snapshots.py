"""Snapshots of a workdir. Each is a commit on top of HEAD, under a ref that is not a branch."""

from hmz.flows import RewindError
from hmz.plugins import Services, Workspace
from hmz_env_worktree._git import Checkout, Git
from hmz_env_worktree._ignored import record_omitted
from hmz_env_worktree._paths import digest, safe_name, shorten
from hmz_env_worktree._rewind import Rewind


class Snapshots:
    """One run's snapshots of one workdir. Do not call its methods concurrently."""

    def __init__(self, workspace: Workspace, services: Services) -> None:
        self._notify = services.notify
        self._git = Git(workspace.machine, workspace.workdir, RewindError)
        # Refs are shared by all the worktrees of a repository, and by all the runs in it.
        own = f"{services.run}/{digest(workspace.workdir)}/"
        self._prefix = f"refs/hmz/snapshots/{own}"
        self._rewound_prefix = f"refs/hmz/rewound/{own}"

    async def take(self, name: str | None) -> str:
        git = self._git
        number = max(await self._refs_by_number(), default=0) + 1
        checkout = await git.checkout()
        await self._refuse_if_ignored(checkout)
        title = "".join(filter(str.isprintable, name or "")).strip() or "Snapshot"
        async with git.at(checkout.top).staging_all() as staged:
            commit = await self._commit(
                staged, await staged("write-tree"), f"{title}\n\nNumber {number}"
            )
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
        async with git.at(checkout.top).staging_all() as staged:
            rewind = await Rewind.plan(staged, commit, checkout.subfolder)
            if rewind.to_remove:
                await self._save_replaced(rewind)
            blocked = await rewind.apply()
        if blocked:
            self._notify(
                f"rewind did not restore {shorten([*map(repr, blocked)])} in {checkout.top}: "
                "that would replace ignored files or a nested repository. "
                f"The old versions are in {commit[:12]}",
                "warning",
            )

    async def _save_replaced(self, rewind: Rewind) -> None:
        git = self._git
        taken = await git("for-each-ref", "--format=%(refname:lstrip=-1)", self._rewound_prefix)
        number = max(map(int, filter(str.isdecimal, taken.split())), default=0) + 1
        ref = f"{self._rewound_prefix}{number}"
        message = f"Keep the files from before a rewind to {rewind.commit[:12]}"
        commit = await self._commit(rewind.staged, await rewind.current_tree(), message)
        await git("update-ref", ref, commit, "")
        self._notify(f"rewinding {git.folder}; the files that it replaces are saved as {ref}")

    async def _commit(self, staged: Git, tree: str, message: str) -> str:
        commit = await self._git.commit(tree, await self._git.commit_of("HEAD"), message)
        await record_omitted(staged, commit)
        return commit

    async def _refuse_if_ignored(self, checkout: Checkout) -> None:
        git = self._git.with_pathspec_magic()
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

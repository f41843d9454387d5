"""Commits, compares and merges in one checkout, whatever state an agent has left it in."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from hmz.flows import EnvError, EnvFileNotFound, MergeConflict
from hmz_env_worktree._baseline import Baseline
from hmz_env_worktree._branches import attach
from hmz_env_worktree._contents import tree_of_work
from hmz_env_worktree._git import Git
from hmz_env_worktree._paths import shell

_CONFLICT_MARKER = "^(<{7,}|>{7,}) "
# Each overrides a setting that would refuse the merge, sign it or leave it half done.
_MERGE = ("--ff", "--commit", "--no-squash", "--no-edit", "--no-gpg-sign", "--no-verify-signatures")
_PRINT_UNTOUCHED = r"""
cd "$1" && stamp=$2 && shift 2 || exit
for path do
    test ! -e "./$path" || find "./$path" -prune ! -cnewer "$stamp" -print0 || exit
done
"""


@dataclass(frozen=True)
class Repository:
    """The checkout whose top is at `git`. Do not call its methods concurrently."""

    git: Git
    abandoned_refs: str
    """Where to save what would otherwise be lost."""
    branch: str = ""
    """The branch that the worktree was made for. Its commits go there, wherever HEAD has gone."""
    base: str = ""
    """The commit that the worktree started from."""

    async def resolve(self, ref: str) -> str:
        if commit := await self.git.commit_of(ref):
            return commit
        if ref == "HEAD":
            raise EnvError(f"{self.git.folder} has no commit yet: commit first")
        raise EnvError(f"{ref!r} is not a branch, tag or commit in {self.git.folder}")

    async def commit(self, message: str) -> str | None:
        git = self.git
        await self._return_to_branch()
        head, tree = await git.commit_of("HEAD"), await self._current_tree()
        merging = await self._merge_heads()
        unresolved = await self._with_new_markers(self.base or head, tree)
        if files := sorted({*unresolved, *(await self._untouched_conflicts() if merging else ())}):
            raise MergeConflict(
                f"conflicts are unresolved in {', '.join(files)}: edit each, and `git add` it",
                files=files,
            )
        merged = [one for one in merging if not await git.is_ancestor(one, "HEAD")]
        commit = None
        if merged or tree != await self._tree_of(head):
            commit = await git.commit(tree, head, message.replace("\0", ""), merged)
            await git("update-ref", "-m", "hmz: commit", "HEAD", commit, head or "")
        # Bring the index up to date, which also ends a merge or a cherry-pick.
        await git("reset", "--quiet")
        return commit

    async def diff(self, base: str | None, ref: str | None) -> str:
        git = self.git
        tip = await self.resolve(ref) if ref else await git.commit_of("HEAD")
        start = await self.resolve(base) if base else await git.commit_of("HEAD")
        if start and tip:
            start = await git.try_run("merge-base", start, tip) or start
        end = tip if ref and tip else await self._current_tree()
        quoting = git.with_settings("core.quotePath=false")
        patch = await quoting("diff-tree", "-p", "--find-renames", await self._tree_of(start), end)
        return os.fsencode(patch and f"{patch}\n").decode(errors="replace")

    async def merge(self, ref: str, *, keep_conflicts: bool = False) -> str:
        git, commit = self.git, await self.resolve(ref)
        await self._return_to_branch()
        if await self._merge_heads():
            raise EnvError(f"a merge is unfinished in {git.folder}: commit or shelve it first")
        await self._clear_the_way(commit)
        name = ref.removeprefix("refs/heads/")
        if commit.startswith(ref):
            name = f'"{await git("log", "-1", "--format=%s", commit, "--")}"'
        merging = (await git.with_author()).with_settings(
            "rerere.enabled=false", "merge.autoStash=false", "merge.ff=true"
        )
        try:
            await merging("merge", *_MERGE, "--no-overwrite-ignore", "-m", f"Merge {name}", commit)
        except EnvError:
            if not (files := await self._unmerged()):
                raise
            if not keep_conflicts:
                await git("merge", "--abort")
            raise MergeConflict(
                f"merging {name} conflicts in {', '.join(files)}", files=files
            ) from None
        return await self.resolve("HEAD")

    async def shelve(self) -> str | None:
        git, head, tree = self.git, await self.resolve("HEAD"), await self._current_tree()
        ref = None
        if tree != await self._tree_of(head):
            commit = await git.commit(tree, head, "Keep the changes that were shelved")
            ref = f"{self.abandoned_refs}/{commit[:12]}"
            await git("update-ref", ref, commit)
            # Once the index holds the saved files, git replaces those and no others.
            await git("read-tree", "--reset", tree)
            await git.try_run("update-index", "-q", "--refresh")
            await git("read-tree", "-m", "-u", tree, head)
        await git("reset", "--quiet")
        return ref

    async def _return_to_branch(self) -> None:
        git = self.git
        own = await git.git_folder()
        script = 'test -d "$1/rebase-merge" || test -d "$1/rebase-apply"'
        if not (await git.machine.run(["sh", "-c", script, "sh", own], cwd="/")).status:
            raise MergeConflict(
                "a rebase is unfinished: continue it or abort it", files=await self._unmerged()
            )
        if self.branch:
            await attach(git, self.branch, self.abandoned_refs)

    async def _current_tree(self) -> str:
        head = await self._tree_of(await self.git.commit_of("HEAD"))
        made = await self._made_by_setup()
        async with self.git.staging_all() as staged:
            return await tree_of_work(staged, head, made)

    async def _made_by_setup(self) -> list[str]:
        baseline = await Baseline.load(self.git)
        return (await baseline.changes(self.git)).made if baseline else []

    async def _tree_of(self, commit: str | None) -> str:
        if commit is None:
            return await self.git("mktree")
        return await self.git("rev-parse", f"{commit}^{{tree}}")

    async def _merge_heads(self) -> list[str]:
        with suppress(EnvFileNotFound):
            return (await self.git.machine.read(await self._merge_head_file())).decode().split()
        return []

    async def _merge_head_file(self) -> str:
        return await self.git.git_folder() + "/MERGE_HEAD"

    async def _unmerged(self) -> list[str]:
        entries = await self.git.entries("ls-files", "--unmerged")
        return sorted({entry.partition("\t")[2] for entry in entries})

    async def _with_new_markers(self, start: str | None, tree: str) -> list[str]:
        git, before = self.git, await self._tree_of(start)
        options = ("-r", "--text", "--name-only", "--find-renames", f"-G{_CONFLICT_MARKER}")
        return [
            path
            for path in await git.entries("diff-tree", *options, before, tree)
            if await git.try_run("grep", "--text", "-lE", _CONFLICT_MARKER, tree, "--", path)
        ]

    async def _untouched_conflicts(self) -> Sequence[str]:
        """Return the conflicts that nobody has touched. A binary or deleted file has no marker."""
        found = await shell(
            self.git.machine,
            _PRINT_UNTOUCHED,
            self.git.folder,
            await self._merge_head_file(),
            *await self._unmerged(),
            action=f"look for conflicts in {self.git.folder}",
            error_type=EnvError,
        )
        return [path.removeprefix("./") for path in found.split("\0")[:-1]]

    async def _clear_the_way(self, commit: str) -> None:
        """Undo the set-up's changes to files that `commit` changes, such as a lock file."""
        git = self.git
        if made := await self._made_by_setup():
            incoming = await git.entries("diff", "--name-only", "--no-renames", f"HEAD...{commit}")
            in_the_way = sorted(set(made).intersection(incoming))
            await git.for_paths(in_the_way, "add", "--force")
            await git.for_paths(in_the_way, "checkout", "--quiet", "--no-overlay", "HEAD")

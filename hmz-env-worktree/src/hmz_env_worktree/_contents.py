"""Finds the work in a worktree: whatever was not there when its set-up ended."""

from typing import NamedTuple

from hmz_env_worktree._baseline import CACHES, Baseline
from hmz_env_worktree._git import Git
from hmz_env_worktree._nested import Nested, find_nested


class Contents(NamedTuple):
    head: str
    visited: set[str]
    """Every commit that HEAD has been at."""
    tree: str | None
    """The files with their uncommitted changes, if there are any."""
    nested: list[Nested]
    has_work: bool

    @staticmethod
    async def of(git: Git, base: str) -> "Contents":
        """Look through the worktree whose top is at `git`, and which started from `base`."""
        head = await git("rev-parse", "HEAD")
        # Only the reflog records commits that HEAD has moved away from.
        visited = {head, *(await git("rev-list", "--walk-reflogs", "HEAD")).split()}
        changes = await (await Baseline.load(git) or Baseline()).changes(git)
        async with git.staging_all() as staged:
            tree = await tree_of_work(staged, head, changes.made)
            found = await find_nested(staged, tree)
        not_work = {*changes.made, *changes.untouched_submodules}
        nested = [one for one in found if one.path not in not_work]
        is_changed = tree != await git("rev-parse", f"{head}^{{tree}}")
        has_work = visited != {base} or is_changed or changes.has_work or bool(nested)
        return Contents(head, visited, tree if is_changed else None, nested, has_work)


async def tree_of_work(staged: Git, head: str, made: list[str]) -> str:
    """Write a tree of the staged files, without new Python caches or what the set-up `made`."""
    added = await staged.entries("diff-index", "--cached", "--name-only", "--diff-filter=A", head)
    caches = [path for path in added if set(path.split("/")).intersection(CACHES)]
    await staged.update_index("--force-remove", caches)
    await staged.for_paths(made, "reset", "--quiet", head)
    return await staged("write-tree")

"""What a piece of kept work holds now, which may be more than its run left in it."""

from collections.abc import Collection
from typing import NamedTuple

from hmz_env_worktree._contents import Contents
from hmz_env_worktree._git import Git
from hmz_env_worktree._work.listing import Work


class Inspection(NamedTuple):
    tip: str
    """A commit of all the work, including any edits in its worktree."""
    start: str
    """The commit to compare `tip` with."""
    is_merged: bool
    """Whether removing the work would lose none of it."""


async def inspect(git: Git, work: Work, kept: Collection[Work]) -> Inspection:
    """Look at local `work`. Other `kept` branches do not count as a place that it is merged to."""
    saved = await git.commit_of(work.ref) if work.branch else None
    head = await git.commit_of("HEAD")
    tip, has_loose_files = saved or work.base or head or "", False
    if work.has_worktree:
        tip, has_loose_files = await _with_worktree(git.at(work.folder), work, saved)
    are_held = [await _is_held(git, commit, work, kept) for commit in {tip, saved or tip}]
    is_merged = all(are_held) and not has_loose_files
    others = await git.commit_of(work.task_base) if work.task_base else None
    if others and (fork := await git.try_run("merge-base", others, tip)):
        return Inspection(tip, fork, is_merged)
    start = await git.try_run("merge-base", head, tip) if head else None
    return Inspection(tip, work.base or start or tip, is_merged)


async def _with_worktree(git: Git, work: Work, saved: str | None) -> tuple[str, bool]:
    """Return a commit of the worktree, and whether it also has work that no commit can hold."""
    head = await git("rev-parse", "HEAD")
    contents = await Contents.of(git, work.base or head)
    tip = head
    if saved and await git.is_ancestor(head, saved):
        is_as_saved = contents.tree == await git("rev-parse", f"{saved}^{{tree}}")
        tip = saved if contents.tree is None or is_as_saved else await _commit(git, contents, saved)
    elif contents.tree:
        tip = await _commit(git, contents, head)
    is_nested_work = False
    for nested in contents.nested:
        status = await git.at(f"{git.folder}/{nested.path}").try_run("status", "--porcelain")
        is_submodule = await git.try_run("config", "--blob", f"{tip}:.gitmodules", "--list")
        is_nested_work |= status != "" or f".path={nested.path}" not in (is_submodule or "")
    has_only_ignored = contents.has_work and tip == (work.base or head) and not saved
    return tip, is_nested_work or has_only_ignored


async def _commit(git: Git, contents: Contents, parent: str) -> str:
    return await git.commit(str(contents.tree), parent, "Keep the uncommitted work of a worktree")


async def _is_held(git: Git, tip: str, work: Work, kept: Collection[Work]) -> bool:
    listed = await git("for-each-ref", "--format=%(refname)", "--contains", tip, "refs/heads")
    others = {one.ref for one in kept if one is work or one.branch != work.gathered_on}
    is_checked_out = await git.try_run("symbolic-ref", "HEAD") == work.ref
    return bool(set(listed.splitlines()) - others) or (
        not is_checked_out and await git.is_ancestor(tip, "HEAD")
    )

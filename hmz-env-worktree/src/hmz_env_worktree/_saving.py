"""Saves the work in a worktree to refs, so that it outlasts the folder."""

from __future__ import annotations

from itertools import count
from typing import NamedTuple

from hmz.plugins import KeptWork
from hmz_env_worktree._branches import tip_of
from hmz_env_worktree._contents import Contents
from hmz_env_worktree._diffstat import diffstat_of
from hmz_env_worktree._git import Git
from hmz_env_worktree._nested import save_nested
from hmz_env_worktree._registry import Worktree, WorktreeRegistry


class Saved(NamedTuple):
    work: KeptWork
    unsaved: list[str]
    """The submodules and nested repositories with work that no ref holds."""


def abandoned_refs(run: str) -> str:
    """Return the prefix of the refs for a run's commits that are on no branch."""
    return f"refs/hmz/left/{run}"


async def save_work(
    git: Git, worktree: Worktree, contents: Contents, registry: WorktreeRegistry, run: str
) -> Saved:
    """Give a ref to everything in `contents` that one can hold. `git` is at the worktree."""
    head, visited, tree, nested, _ = contents
    tip, base, refs = head, worktree.base, abandoned_refs(run)
    if tree is not None:
        tip = await git.commit(tree, head, f"Keep the uncommitted work of {run}")
    left = await _save_abandoned_commits(git, refs, visited, tip, base)
    unsaved = [one.path for one in nested if not await save_nested(git, one, base, refs)]
    notes, branch, diffstat = [], "", ""
    if unsaved:
        notes.append(f"the work in {', '.join(unsaved)} is only there, and will not be merged")
    if tip != base:
        if worktree.branch and tip == await tip_of(git, worktree.branch):
            branch = worktree.branch
        else:
            branch = (await _save_tip(git, worktree, tip, head)).removeprefix("refs/heads/")
            registry.write(worktree)
        diffstat = await diffstat_of(git, base, tip)
    elif left:
        notes.append(f"with nothing to merge; commits no longer on its HEAD are saved as: {left}")
    elif not unsaved:
        notes.append("with nothing to merge: only ignored files, submodules or undone changes")
    work = KeptWork(
        folder=worktree.folder,
        host=registry.place,
        branch=branch,
        diffstat=diffstat,
        note="; ".join(notes),
    )
    return Saved(work, unsaved)


async def _save_abandoned_commits(git: Git, prefix: str, visited: set[str], *held: str) -> str:
    """Create refs for commits that only the reflog holds, since it goes with the worktree."""
    elsewhere = ("--not", *held, "--branches", "--tags", "--remotes")
    listed = await git("rev-list", "--parents", *visited, *elsewhere)
    lines = [line.split() for line in listed.splitlines()]
    parents = {parent for line in lines for parent in line[1:]}
    tips = [line[0] for line in lines if line[0] not in parents]
    refs = {f"{prefix}/{tip[:12]}": tip for tip in tips}
    for ref, tip in refs.items():
        await git("update-ref", ref, tip)
    return " ".join(refs)


async def _save_tip(git: Git, worktree: Worktree, tip: str, head: str) -> str:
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
    return ref

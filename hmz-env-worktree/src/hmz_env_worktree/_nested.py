"""Submodules and other repositories inside a worktree, whose files no commit of it can hold."""

from typing import NamedTuple

from hmz_env_worktree._git import Git
from hmz_env_worktree._places import has_files


class Nested(NamedTuple):
    path: str
    commit: str | None
    """What the worktree's own repository records of it, which is all that a merge brings."""


async def find_nested(staged: Git, tree: str) -> list[Nested]:
    """Those that hold files. `staged` has added all that it can, and written that as `tree`."""
    without_commit = await staged.entries("ls-files", "--others", "--exclude-standard")
    found = [Nested(path.rstrip("/"), None) for path in without_commit]
    for entry in await staged.entries("ls-tree", "-r", "-d", tree):
        _, kind, commit, path = entry.replace("\t", " ", 1).split(" ", 3)
        if kind == "commit" and await has_files(staged.machine, f"{staged.folder}/{path}"):
            found.append(Nested(path, commit))
    return found


async def save_nested(git: Git, nested: Nested, base: str, refs: str) -> bool:
    """Put a submodule's new commit under `refs` in the checkout's own clone of that submodule.

    Gives whether its work, if it has any, would now outlive the worktree of `git`.
    """
    path, commit = nested
    inner = git.at(f"{git.folder}/{path}")
    # git sees nothing of what is written into a submodule that was never cloned.
    if commit is None or await inner.ask("rev-parse", "--show-prefix") != "":
        return False
    is_held = commit == await git.ask("rev-parse", f"{base}:{path}")
    if not is_held and (clone := await _checkouts_clone(git, inner)):
        fetch = ("fetch", "--no-tags", "--no-recurse-submodules", inner.folder)
        is_held = await clone.ask(*fetch, f"HEAD:{refs}/{commit[:12]}") is not None
    status = ("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none")
    return is_held and await inner.ask(*status) == ""


async def _checkouts_clone(outer: Git, inner: Git) -> Git | None:
    """Each worktree clones its submodules anew, into a git folder that is removed with it."""
    own, nested = [await git("rev-parse", "--absolute-git-dir") for git in (outer, inner)]
    if not nested.startswith(f"{own}/modules/"):
        return None
    return outer.in_repository((await outer.checkout()).repository + nested.removeprefix(own))

"""Submodules and nested repositories, whose files a commit of the worktree cannot include."""

from typing import NamedTuple

from hmz_env_worktree._git import Git
from hmz_env_worktree._paths import has_files


class Nested(NamedTuple):
    path: str
    commit: str | None
    """The commit that the outer repository records for it. A merge brings only this."""


async def find_nested(staged: Git, tree: str) -> list[Nested]:
    """Return non-empty nested repositories. `tree` was written from the index of `staged`."""
    without_commit = await staged.entries("ls-files", "--others", "--exclude-standard")
    found = [Nested(path.rstrip("/"), None) for path in without_commit]
    for entry in await staged.entries("ls-tree", "-r", "-d", tree):
        _, kind, commit, path = entry.replace("\t", " ", 1).split(" ", 3)
        if kind == "commit" and await has_files(staged.machine, f"{staged.folder}/{path}"):
            found.append(Nested(path, commit))
    return found


async def save_nested(git: Git, nested: Nested, base: str, refs: str) -> bool:
    """Fetch a submodule's new commit into the main checkout's clone of it, under `refs`.

    Returns True if removing the worktree would now lose none of the submodule's work.
    """
    path, commit = nested
    inner = git.at(f"{git.folder}/{path}")
    # git does not see files written into a submodule that was never cloned.
    if commit is None or await inner.try_run("rev-parse", "--show-prefix") != "":
        return False
    is_saved = commit == await git.try_run("rev-parse", f"{base}:{path}")
    if not is_saved and (clone := await _main_clone(git, inner)):
        fetch = ("fetch", "--no-tags", "--no-recurse-submodules", inner.folder)
        is_saved = await clone.try_run(*fetch, f"HEAD:{refs}/{commit[:12]}") is not None
    status = ("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none")
    return is_saved and await inner.try_run(*status) == ""


async def _main_clone(outer: Git, inner: Git) -> Git | None:
    """Return the main checkout's clone of the submodule `inner`, or None if it is not one.

    Each worktree has its own submodule clones, which are deleted with it.
    """
    own, nested = [await git("rev-parse", "--absolute-git-dir") for git in (outer, inner)]
    if not nested.startswith(f"{own}/modules/"):
        return None
    return outer.in_repository((await outer.checkout()).repository + nested.removeprefix(own))

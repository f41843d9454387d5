"""Submodules and nested repositories, whose files a commit of the worktree cannot include."""

from typing import NamedTuple

from hmz_env_worktree._checkout import is_top, submodules
from hmz_env_worktree._git import Git
from hmz_env_worktree._paths import has_files


class Nested(NamedTuple):
    path: str
    commit: str | None
    """The commit that the outer repository records for it. A merge brings only this."""


async def find_nested(staged: Git, tree: str) -> list[Nested]:
    """Return non-empty nested repositories. `tree` was written from the index of `staged`."""
    # git lists a repository that has no commit as a folder.
    unstaged = await staged.entries("ls-files", "--others", "--exclude-standard")
    found = [Nested(path.rstrip("/"), None) for path in unstaged if path.endswith("/")]
    async for path, commit in submodules(staged, tree):
        if await has_files(staged.machine, f"{staged.folder}/{path}"):
            found.append(Nested(path, commit))
    return found


async def save_nested(
    git: Git, nested: Nested, base: str, refs: str, top: Git | None = None
) -> bool:
    """Fetch a submodule's new commit into the main checkout's clone of it, under `refs`.

    `top` is the worktree, if `git` is itself a submodule. Returns True if removing the worktree
    would now lose none of the submodule's work.
    """
    path, commit = nested
    inner = git.at(f"{git.folder}/{path}")
    # git does not see files written into a submodule that was never cloned.
    if commit is None or not await is_top(inner):
        return False
    started_at = await git.try_run("rev-parse", f"{base}:{path}")
    is_saved = commit == started_at
    if not is_saved and (clone := await _main_clone(top or git, inner)):
        fetch = ("fetch", "--no-tags", "--no-recurse-submodules")
        is_saved = (
            await clone.allowing_local_clones().try_run(
                *fetch, inner.folder, f"HEAD:{refs}/{commit[:12]}"
            )
            is not None
        )
        async for deeper in submodules(inner):
            if await has_files(git.machine, f"{inner.folder}/{deeper[0]}"):
                is_saved &= await save_nested(
                    inner, Nested(*deeper), started_at or commit, refs, top or git
                )
    status = ("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none")
    return is_saved and await inner.try_run(*status) == ""


async def _main_clone(outer: Git, inner: Git) -> Git | None:
    """Return the main checkout's clone of the submodule `inner`, or None if it is not one.

    Each worktree has its own submodule clones, which are deleted with it.
    """
    own, nested = [await git.git_folder() for git in (outer, inner)]
    if not nested.startswith(f"{own}/modules/"):
        return None
    return outer.in_repository((await outer.checkout()).repository + nested.removeprefix(own))

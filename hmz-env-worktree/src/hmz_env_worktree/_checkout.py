"""Fills a new worktree with files as its source has them: filtered, and with submodules."""

import re
from collections.abc import AsyncIterator

from hmz.flows import WorktreeError
from hmz_env_worktree._git import Git
from hmz_env_worktree._paths import shell

# What git, Git LFS, git-annex and hmz keep in a git folder. Anything else may be a filter's state.
_NOT_FILTER_STATE = re.compile(
    r"[A-Z_]+|.*\.(lock|pid|log)|(config|index|sharedindex|rebase|fsmonitor|packed-refs)\b.*"
    r"|objects|refs|reftable|logs|hooks|info|modules|worktrees|branches|remotes|description"
    r"|shallow|gitdir|commondir|locked|sequencer|rr-cache|lost-found|svn|lfs|annex|hmz"
)


async def check_out(git: Git, source: Git) -> list[str]:
    """Write the files of HEAD, and clone each submodule that `source` has, from `source`.

    Both are at the top of their checkouts. Returns the submodules whose commit `source` lacks.
    """
    own, theirs = [await one.git_folder() for one in (git, source)]
    await _copy_filter_state(source, theirs, own)
    await git("reset", "--quiet", "--hard")
    left_empty = []
    async for path, recorded in submodules(git):
        inner, original = (one.at(f"{one.folder}/{path}") for one in (git, source))
        if not await is_top(original):
            continue
        if await original.commit_of(recorded):
            await _clone(original, theirs, inner, own, path, recorded)
            left_empty += await check_out(inner, original)
        else:
            left_empty.append(original.folder)
    return left_empty


async def was_never_checked_out(git: Git) -> bool:
    """Return True if hmz was killed after registering this worktree, but before filling it."""
    index = await git("rev-parse", "--git-path", "index")
    script = 'test ! -e "$1" && test "$(ls -A)" = .git'
    return not (await git.machine.run(["sh", "-c", script, "sh", index], cwd=git.folder)).status


async def submodules(git: Git, tree: str = "HEAD") -> AsyncIterator[tuple[str, str]]:
    """Yield the path and commit of each submodule in `tree`, cloned or not."""
    for entry in await git.entries("ls-tree", "-r", "-d", tree):
        _, kind, commit, path = entry.replace("\t", " ", 1).split(" ", 3)
        if kind == "commit":
            yield path, commit


async def is_top(git: Git) -> bool:
    """Return True if `git` is at the top of a checkout, as a submodule is once it is cloned."""
    return await git.try_run("rev-parse", "--show-prefix") == ""


async def _copy_filter_state(source: Git, theirs: str, own: str) -> None:
    """Copy keys such as git-crypt's. With a symlink, `git-crypt lock` would delete the user's."""
    filters = await source.try_run("config", "--name-only", "--get-regexp", r"^filter\.") or ""
    if any(not name.startswith("filter.lfs.") for name in filters.splitlines()):
        listed = await _shell(source, 'ls "$1"', theirs)
        state = [name for name in listed.splitlines() if not _NOT_FILTER_STATE.fullmatch(name)]
        if state:
            script = 'cd "$1" && to=$2 && shift 2 && cp -RPp -- "$@" "$to"'
            await _shell(source, script, theirs, own, *state)


async def _clone(original: Git, theirs: str, inner: Git, own: str, path: str, commit: str) -> None:
    """Give `inner` the refs, objects and settings of `original`, without using the network."""
    repository = (await original.checkout()).repository
    name = repository.removeprefix(f"{theirs}/modules/")
    clone = f"{own}/modules/{path if name == repository else name}"
    await original.allowing_local_clones()("clone", "--mirror", repository, clone)
    # Their settings name the real remote and the filters.
    script = 'cp "$1/config" "$2/config" && printf "gitdir: %s\\n" "$2" > "$3/.git"'
    await _shell(original, script, repository, clone, inner.folder)
    configure = ("config", "--file", f"{clone}/config")
    await original(*configure, "core.worktree", inner.folder)
    if await original.try_run("config", "lfs.storage") is None:
        await original(*configure, "lfs.storage", f"{repository}/lfs")
    await inner("update-ref", "--no-deref", "HEAD", commit)


async def _shell(git: Git, script: str, *arguments: str) -> str:
    action = f"copy from the git folder of {git.folder}"
    return await shell(git.machine, script, *arguments, action=action, error_type=WorktreeError)

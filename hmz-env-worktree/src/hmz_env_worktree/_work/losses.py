"""What git would destroy without a warning when kept work is merged or removed."""

import re

from hmz_env_worktree._baseline import Baseline
from hmz_env_worktree._contents import Contents
from hmz_env_worktree._git import Git
from hmz_env_worktree._nested import save_nested
from hmz_env_worktree._paths import parents
from hmz_env_worktree._saving import abandoned_refs
from hmz_env_worktree._work.listing import Work

# Ignored paths that an install, a build or a test run would make again.
_REBUILDABLE = re.compile(
    r"(.*/)?((node_modules|\.?venv|target|build|dist|\.next|\.gradle|\.[tn]ox|coverage|htmlcov"
    r"|\.hypothesis|\.cache|[^/]+\.egg-info)/.*|\.coverage|[^/]+\.(log|py[co]|s?o|tsbuildinfo))"
)


async def ignored_in_the_way(git: Git, tip: str) -> list[str]:
    """Return the checkout's ignored files that merging `tip` would replace."""
    git = git.at((await git.checkout()).top)
    start = await git.try_run("merge-base", "HEAD", tip)
    if start is None:
        return []
    written = set(
        await git.entries("diff-tree", "-r", "--name-only", "--diff-filter=d", start, tip)
    )
    needed = written | {folder for path in written for folder in parents(path)}
    ignored = await git.ignored()
    return [path for path in ignored if path in needed or not written.isdisjoint(parents(path))]


async def ignored_results(worktree: Git) -> list[str]:
    """Return the ignored paths that neither the worktree's set-up nor a build made."""
    changes = await (await Baseline.load(worktree) or Baseline()).changes(worktree)
    return [path for path in changes.ignored if not _REBUILDABLE.fullmatch(path)]


async def save_submodules(worktree: Git, work: Work) -> None:
    """Fetch new commits out of the worktree's clones of its submodules, which go with it."""
    base = work.base or await worktree("rev-parse", "HEAD")
    for nested in (await Contents.of(worktree, base)).nested:
        await save_nested(worktree, nested, base, abandoned_refs(work.run))

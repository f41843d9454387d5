"""Moves branches, and puts a worktree on one, without disturbing any other checkout."""

from hmz_env_worktree._git import Git


async def check_name(git: Git, branch: str) -> None:
    is_plain = branch.isprintable() and not branch.startswith("-") and branch not in ("HEAD", "@")
    if not is_plain or await git.try_run("check-ref-format", f"refs/heads/{branch}") is None:
        raise git.error_type(f"{branch!r} cannot be a branch's name: see `git check-ref-format`")


async def tip_of(git: Git, branch: str) -> str | None:
    return await git.commit_of(f"refs/heads/{branch}")


async def current_branch(git: Git) -> str:
    """Return the branch that is checked out, or "" if HEAD is detached."""
    return (await git.try_run("symbolic-ref", "--quiet", "HEAD") or "").removeprefix("refs/heads/")


async def refuse_if_checked_out(git: Git, branch: str) -> None:
    for folder, ref in (await git.worktrees()).items():
        if ref == f"refs/heads/{branch}":
            raise git.error_type(
                f"the branch {branch!r} is checked out in {folder}: name another, "
                "or switch away from it there"
            )


async def advance(git: Git, branch: str, commit: str) -> None:
    """Create `branch` at `commit`, or fast-forward it."""
    await check_name(git, branch)
    await refuse_if_checked_out(git, branch)
    tip = await tip_of(git, branch)
    if tip and not await git.is_ancestor(tip, commit):
        raise git.error_type(
            f"the branch {branch!r} has commits that {commit[:12]} lacks: merge it into that first"
        )
    await git("update-ref", "-m", "hmz: advance", f"refs/heads/{branch}", commit, tip or "")


async def attach(git: Git, branch: str, abandoned_refs: str) -> None:
    """Move `branch` to HEAD and check it out, changing no file. Any commit it loses gets a ref."""
    if await current_branch(git) == branch:
        return
    await refuse_if_checked_out(git, branch)
    head, tip = await git.commit_of("HEAD"), await tip_of(git, branch)
    if head and head != tip:
        if tip and not await git.is_ancestor(tip, head):
            await git("update-ref", f"{abandoned_refs}/{tip[:12]}", tip)
        await git("update-ref", "-m", "hmz: attach", f"refs/heads/{branch}", head, tip or "")
    await git("symbolic-ref", "HEAD", f"refs/heads/{branch}")


async def remove_locks(git: Git, branch: str) -> None:
    """Remove what a killed git leaves in a worktree. Call it only when nothing is running there."""
    locked = ("index", "HEAD", f"refs/heads/{branch}")
    paths = await git("rev-parse", *(word for name in locked for word in ("--git-path", name)))
    locks = [f"{path}.lock" for path in paths.split("\n")]
    await git.machine.run(["rm", "-f", "--", *locks], cwd=git.folder)


async def detach(git: Git) -> None:
    """Free the branch that is checked out. Unlike `git checkout`, this keeps a merge going."""
    if head := await git.commit_of("HEAD"):
        await git("update-ref", "--no-deref", "HEAD", head)

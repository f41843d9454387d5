"""The size of a change, in a few words."""

from hmz_env_worktree._git import Git


async def diffstat_of(git: Git, base: str, tip: str) -> str:
    """Return text such as `2 files, +10 -3`. A binary file adds no lines."""
    listed = await git("diff-tree", "-r", "--numstat", "--find-renames", base, tip)
    files = [line.split("\t") for line in listed.split("\n") if line]
    added, removed = (sum(int(one[side]) for one in files if one[side] != "-") for side in (0, 1))
    return f"{len(files)} file{'' if len(files) == 1 else 's'}, +{added} -{removed}"

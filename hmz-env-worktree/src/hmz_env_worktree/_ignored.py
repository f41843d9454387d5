"""Finds the files that a rewind must leave alone: those ignored at the snapshot, or now."""

import posixpath
from collections.abc import Collection
from dataclasses import replace

from hmz_env_worktree._git import Git
from hmz_env_worktree._paths import parents

_MATCHING_RULES = ("ls-files", "--cached", "--ignored", "--exclude-standard")


async def record_omitted(staged: Git, commit: str) -> None:
    """Store the names of the ignored files and nested repositories that `commit` leaves out.

    The commit's own ignore rules are not enough to tell later: a rule may be outside the
    checkout, or in a file that ignores itself. A name that ends in `/` is a whole folder.
    """
    status = await staged.entries(
        "status",
        "--porcelain",
        "--no-renames",
        "--untracked-files=all",
        "--ignored=matching",
        "--ignore-submodules=all",
    )
    if names := {entry[3:] for entry in status if entry.startswith(("!!", "??"))}:
        # Two snapshots of the same files in the same second can be the same commit.
        names |= await _read_omitted(staged, commit)
        listing = "".join(f"{name}\0" for name in sorted(names))
        blob = await staged("hash-object", "-w", "--stdin", input=listing)
        await staged("update-ref", _omitted_ref(commit), blob)


async def find_spared(staged: Git, commit: str, added: Collection[str], scratch: str) -> set[str]:
    """Return those of `added`, the staged files that `commit` lacks, that must not be removed.

    `scratch` is an empty folder to work in.
    """
    if not added:
        return set()
    omitted, rule_files = await _read_omitted(staged, commit), []
    for entry in await staged.entries("ls-tree", "-r", commit):
        details, _, path = entry.partition("\t")
        if " commit " in details:
            omitted.add(f"{path}/")
        elif posixpath.basename(path) == ".gitignore":
            rule_files.append(path)
    # A file that was staged with `git add --force` still matches the rules.
    ignored = set(await staged.entries(*_MATCHING_RULES))
    ignored.update(await _matching_old_rules(staged, commit, rule_files, scratch))
    return {
        path
        for path in added
        if path in ignored
        or path in omitted
        or any(f"{folder}/" in omitted for folder in parents(path))
    }


async def _matching_old_rules(
    staged: Git, commit: str, rule_files: list[str], scratch: str
) -> list[str]:
    """Return the staged files that match the ignore rules of `commit`."""
    rules = f"{scratch}/rules"
    await staged.machine.make_folder(rules)
    old = replace(staged, variables={"GIT_INDEX_FILE": f"{scratch}/index"})
    await old("read-tree", commit)
    await old(
        "checkout-index", f"--prefix={rules}/", "-z", "--stdin", input="\0".join([*rule_files, ""])
    )
    places = {"GIT_DIR": await staged.git_folder(), "GIT_WORK_TREE": rules}
    with_old_rules = replace(staged, folder=rules, variables={**staged.variables, **places})
    return await with_old_rules.entries(*_MATCHING_RULES)


async def _read_omitted(git: Git, commit: str) -> set[str]:
    listing = await git.try_run("cat-file", "blob", _omitted_ref(commit)) or ""
    return set(listing.split("\0")[:-1])


def _omitted_ref(commit: str) -> str:
    return f"refs/hmz/omitted/{commit}"

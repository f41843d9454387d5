"""Runs the machine's git safely, in folders that an agent may have written to."""

import asyncio
import logging
import os
import posixpath
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from hmz.flows import EnvError, EnvFileNotFound
from hmz.plugins import Completed, Machine

log = logging.getLogger("hmz.env.worktree")

_SETTINGS = (
    # Run no configured programs: an agent can set these, and this git is outside its fence.
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "log.showSignature=false",
    "core.safecrlf=false",
    "core.splitIndex=false",
    "core.ignoreStat=false",
    # Always create reflogs: the agent's git appends to an existing one whatever its config says.
    "core.logAllRefUpdates=true",
    "submodule.recurse=false",
    "gc.auto=0",
    "maintenance.auto=false",
)
# A sparse checkout would skip files outside its patterns.
_NOT_SPARSE = ("core.sparseCheckout=false", "index.sparse=false")
_VARIABLES = {
    "LC_ALL": "C",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
}
# Other GIT_* variables could point git at another repository or index, as they do in a hook.
_HARMLESS_VARIABLE = re.compile(
    r"GIT_(CONFIG_.+|EXEC_PATH|CEILING_DIRECTORIES|(AUTHOR|COMMITTER)_(NAME|EMAIL)|SS[HL].*|LFS_.+)"
)
_FALLBACK_AUTHOR = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "hmz"), ("EMAIL", "hmz@localhost"))
}
# Errors worth a retry. git prints the last on finding a worktree that is still being created.
_LOCK_ERROR = re.compile(rb"\.lock': File exists|could not lock|failed to read .*commondir")
# Matches any `git add` error except the one for a nested repository with no commit, whose name
# may span lines.
_ADD_ERROR = re.compile(
    rb"^(error|fatal): "
    rb"(?!(.|\n(?!error: |fatal: ))*/'( does not have a commit checked out)?$)",
    re.M,
)
_LOCK_WAITS = (0.05, 0.1, 0.2, 0.4, *[1] * 15)
PATHS_PER_COMMAND = 500


class Checkout(NamedTuple):
    """The location of a folder within a repository."""

    top: str
    subfolder: str
    repository: str
    """The git folder that all the repository's worktrees share."""


@dataclass(frozen=True)
class Git:
    """Runs git in `folder`, and raises `error_type` when it fails."""

    machine: Machine
    folder: str
    error_type: type[EnvError]
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: tuple[str, ...] = ()

    def at(self, folder: str) -> Self:
        return replace(self, folder=folder)

    def in_repository(self, git_folder: str) -> Self:
        """Return a `Git` for `git_folder`. Set GIT_DIR, which `safe.bareRepository` requires."""
        return replace(self, folder=git_folder, variables={"GIT_DIR": git_folder})

    def with_settings(self, *settings: str) -> Self:
        return replace(self, settings=(*self.settings, *settings))

    def allowing_local_clones(self) -> Self:
        return self.with_settings("protocol.file.allow=always")

    def with_pathspec_magic(self) -> Self:
        return replace(self, variables={**self.variables, "GIT_LITERAL_PATHSPECS": "0"})

    async def __call__(self, *arguments: str, input: str = "", tolerate: str = "") -> str:
        """Run git and return its stdout. Ignore a failure whose stderr contains `tolerate`."""
        done = await self._run(arguments, input)
        stderr = done.stderr.decode(errors="replace").strip()
        if done.status and not (tolerate and tolerate in stderr):
            raise self.error_type(f"git {arguments[0]} failed in {self.folder}: {stderr}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    async def try_run(self, *arguments: str) -> str | None:
        """Run git and return its stdout, or None if it fails."""
        done = await self._run(arguments, "")
        return None if done.status else os.fsdecode(done.stdout).removesuffix("\n")

    async def entries(self, command: str, *arguments: str) -> list[str]:
        return (await self(command, "-z", *arguments)).split("\0")[:-1]

    async def update_index(self, option: str, paths: Collection[str]) -> None:
        if paths:
            await self("update-index", option, "-z", "--stdin", input="\0".join([*paths, ""]))

    async def for_paths(self, paths: Sequence[str], *arguments: str) -> None:
        """Run a command on `paths`, if there are any, a few hundred at a time."""
        for start in range(0, len(paths), PATHS_PER_COMMAND):
            await self(*arguments, "--", *paths[start : start + PATHS_PER_COMMAND])

    async def checkout(self) -> Checkout:
        query = ("rev-parse", "--show-toplevel", "--show-prefix", "--git-common-dir")
        found = await self(*query, tolerate="not a git repository")
        if not found:
            raise self.error_type(
                f"{self.folder} is not in a git repository: run `git init` there, and commit"
            )
        top, subfolder, shared = found.split("\n")
        return Checkout(top, subfolder, posixpath.normpath(posixpath.join(top, subfolder, shared)))

    async def worktrees(self) -> dict[str, str]:
        """Return the folder of each of the repository's worktrees, with its branch's ref or ""."""
        worktrees = {}
        for entry in (await self("worktree", "list", "--porcelain")).split("\n\n"):
            fields = dict(line.partition(" ")[::2] for line in entry.split("\n"))
            if "worktree" in fields:
                worktrees[fields["worktree"]] = fields.get("branch", "")
        return worktrees

    async def ignored(self, *arguments: str) -> list[str]:
        return await self.entries(
            "ls-files", "--others", "--ignored", "--exclude-standard", *arguments
        )

    async def git_folder(self) -> str:
        """Return this checkout's own git folder, which a linked worktree shares with no other."""
        return await self("rev-parse", "--absolute-git-dir")

    async def commit_of(self, ref: str) -> str | None:
        if ref.startswith(("-", "^")) or not ref.isprintable():
            return None
        return await self.try_run("rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}")

    async def remove_worktree(self, folder: str) -> None:
        """Remove a worktree with all that it holds, unless git says that it is locked."""
        # git cannot empty a read-only folder, such as Go makes for its modules.
        read_only = ("-type", "d", "!", "-perm", "-u=w")
        unlock = ["find", folder, *read_only, "-exec", "chmod", "u+w", "{}", "+"]
        await self.machine.run(unlock, cwd="/")
        await self("worktree", "remove", "--force", folder)

    async def is_ancestor(self, older: str, newer: str) -> bool:
        return await self.try_run("merge-base", "--is-ancestor", older, newer) is not None

    async def with_author(self) -> Self:
        """Return a `Git` that can commit. The author is git's user if set, else hmz."""
        is_known = await self.try_run("var", "GIT_AUTHOR_IDENT") and await self.try_run(
            "var", "GIT_COMMITTER_IDENT"
        )
        return self if is_known else replace(self, variables=_FALLBACK_AUTHOR)

    async def commit(
        self, tree: str, parent: str | None, message: str, merged: Sequence[str] = ()
    ) -> str:
        """Create a commit without moving any ref. `merged` are its further parents."""
        git = await self.with_author()
        parents = [word for one in (parent, *merged) if one for word in ("-p", one)]
        return await git("commit-tree", "--no-gpg-sign", *parents, tree, input=f"{message}\n")

    @asynccontextmanager
    async def staging_all(self) -> AsyncIterator[Self]:
        """Yield a `Git` with a temporary index in which all current files are staged.

        `folder` must be the top of the checkout.
        """
        index = f"{self.machine.run_folder}/index-{os.urandom(8).hex()}"
        # Start from the real index: it lists tracked ignored files, and its stat cache avoids
        # rereading unchanged files.
        real = await self("rev-parse", "--git-path", "index")
        copy = 'test ! -e "$1" || cp -p "$1" "$2"'
        copied = await self.machine.run(["sh", "-c", copy, "sh", real, index], cwd=self.folder)
        if copied.status:
            raise self.error_type(
                f"cannot copy git's index: {copied.stderr.decode(errors='replace')}"
            )
        git = replace(self, variables={"GIT_INDEX_FILE": index}, settings=_NOT_SPARSE)
        await git._clear_index_flags()
        added = await git._run(("add", "--all", "--ignore-errors"), "")
        if added.status and (added.status != 1 or _ADD_ERROR.search(added.stderr)):
            stderr = added.stderr.decode(errors="replace").strip()
            raise self.error_type(f"git add failed in {self.folder}: {stderr}")
        yield git
        # After a failure, the index is removed with the run folder instead.
        await self.machine.run(["rm", "-f", index], cwd="/")

    async def _clear_index_flags(self) -> None:
        """Clear the flags that hide edits, except on files that a sparse checkout omits."""
        entries = await self.entries("ls-files", "-v")
        assumed = [entry[2:] for entry in entries if entry[0] in "hs"]
        skipped = {entry[2:] for entry in entries if entry[0] in "Ss"}
        await self.update_index("--no-assume-unchanged", assumed)
        if skipped:
            await self.update_index("--no-skip-worktree", skipped)
            left_out = skipped.intersection(await self.entries("ls-files", "--deleted"))
            await self.update_index("--skip-worktree", left_out)

    async def _run(self, arguments: tuple[str, ...], input: str) -> Completed:
        unset: dict[str, str | None] = {
            name: None
            for name in self.machine.variables
            if name.startswith("GIT_") and not _HARMLESS_VARIABLE.fullmatch(name)
        }
        options = [word for one in (*_SETTINGS, *self.settings) for word in ("-c", one)]
        waits = iter(_LOCK_WAITS)
        while True:
            try:
                done = await self.machine.run(
                    ["git", *options, "-C", self.folder, *arguments],
                    cwd="/",
                    variables={**unset, **_VARIABLES, **self.variables},
                    input=os.fsencode(input),
                )
            except EnvFileNotFound:
                raise self.error_type(f"install git on the machine of {self.folder}") from None
            if not (done.status and _LOCK_ERROR.search(done.stderr) and (wait := next(waits, 0))):
                return done
            log.debug("git %s hit a lock in %s; retrying in %gs", arguments[0], self.folder, wait)
            await asyncio.sleep(wait)

"""Running a machine's own git, in folders that an agent may have written."""

import asyncio
import os
import posixpath
import re
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from hmz.flows import EnvError, EnvFileNotFound
from hmz.plugins import Completed, Machine

_SETTINGS = (
    # An agent that can commit can also write these, and we run outside its fence.
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "log.showSignature=false",
    "core.safecrlf=false",
    "core.splitIndex=false",
    "core.ignoreStat=false",
    # A reflog that is there is added to, whatever the agent's own git is set to do.
    "core.logAllRefUpdates=true",
    "submodule.recurse=false",
    "gc.auto=0",
    "maintenance.auto=false",
)
# A sparse checkout would pass over the files that lie outside its patterns.
_NOT_SPARSE = ("core.sparseCheckout=false", "index.sparse=false")
_VARIABLES = {
    "LC_ALL": "C",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
}
# Any other could point git at another repository or index, as in a git hook.
_HARMLESS_VARIABLE = re.compile(
    r"GIT_(CONFIG_.+|EXEC_PATH|CEILING_DIRECTORIES|(AUTHOR|COMMITTER)_(NAME|EMAIL)|SS[HL].*|LFS_.+)"
)
_STAND_IN_AUTHOR = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "hmz"), ("EMAIL", "hmz@localhost"))
}
# The second is what git says on meeting a worktree that another process has half made.
_CONTENDED = re.compile(rb"\.lock': File exists|could not lock|failed to read .*commondir")
# Any fault but a nested repository with no commit, which git names by its folder.
_UNSTAGED = re.compile(rb"^(error|fatal): (?!.*/'( does not have a commit checked out)?$).*", re.M)
_LOCK_WAITS = (0.05, 0.1, 0.2, 0.4, *[1] * 15)


class Checkout(NamedTuple):
    """Where a folder lies in a repository."""

    top: str
    subfolder: str
    repository: str
    """The git folder that all the repository's worktrees share."""


@dataclass(frozen=True)
class Git:
    """git in one folder. What goes wrong is raised as `failure`."""

    machine: Machine
    folder: str
    failure: type[EnvError]
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: tuple[str, ...] = ()

    def at(self, folder: str) -> Self:
        return replace(self, folder=folder)

    def in_repository(self, git_folder: str) -> Self:
        """With `safe.bareRepository`, git works in such a folder only if it is told to."""
        return replace(self, folder=git_folder, variables={"GIT_DIR": git_folder})

    async def __call__(self, *arguments: str, input: str = "", tolerate: str = "") -> str:
        """What it printed. A failure whose message holds `tolerate` is let pass."""
        done = await self._run(arguments, input)
        complaint = done.stderr.decode(errors="replace").strip()
        if done.status and not (tolerate and tolerate in complaint):
            raise self.failure(f"git {arguments[0]} failed in {self.folder}: {complaint}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    async def ask(self, *arguments: str) -> str | None:
        """What it printed, or None if it failed."""
        done = await self._run(arguments, "")
        return None if done.status else os.fsdecode(done.stdout).removesuffix("\n")

    async def entries(self, command: str, *arguments: str) -> list[str]:
        return (await self(command, "-z", *arguments)).split("\0")[:-1]

    async def update_index(self, option: str, paths: Collection[str]) -> None:
        if paths:
            await self("update-index", option, "-z", "--stdin", input="\0".join([*paths, ""]))

    async def checkout(self) -> Checkout:
        asked = ("rev-parse", "--show-toplevel", "--show-prefix", "--git-common-dir")
        found = await self(*asked, tolerate="not a git repository")
        if not found:
            raise self.failure(
                f"{self.folder} is not in a git repository: run `git init` there, and commit"
            )
        top, subfolder, shared = found.split("\n")
        return Checkout(top, subfolder, posixpath.normpath(posixpath.join(top, subfolder, shared)))

    async def commit_of(self, ref: str) -> str | None:
        if ref.startswith(("-", "^")) or not ref.isprintable():
            return None
        return await self.ask("rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}")

    async def commit(self, tree: str, parent: str | None, message: str) -> str:
        """A commit that no ref names yet: by the user if git knows who that is, else by hmz."""
        is_known = await self.ask("var", "GIT_AUTHOR_IDENT") and await self.ask(
            "var", "GIT_COMMITTER_IDENT"
        )
        git = self if is_known else replace(self, variables=_STAND_IN_AUTHOR)
        parents = ("-p", parent) if parent else ()
        return await git("commit-tree", "--no-gpg-sign", *parents, tree, input=f"{message}\n")

    @asynccontextmanager
    async def staging_all(self) -> AsyncIterator[Self]:
        """git with an index of its own, which holds the checkout's files as they are now.

        `folder` is the top of the checkout.
        """
        index = f"{self.machine.run_folder}/index-{os.urandom(8).hex()}"
        # The real one knows which ignored files are tracked, and which files need no reading.
        real = await self("rev-parse", "--git-path", "index")
        copy = 'test ! -e "$1" || cp -p "$1" "$2"'
        copied = await self.machine.run(["sh", "-c", copy, "sh", real, index], cwd=self.folder)
        if copied.status:
            raise self.failure(f"cannot copy git's index: {copied.stderr.decode(errors='replace')}")
        git = replace(self, variables={"GIT_INDEX_FILE": index}, settings=_NOT_SPARSE)
        await git._overlook_no_file()
        added = await git._run(("add", "--all", "--ignore-errors"), "")
        if added.status and (added.status != 1 or _UNSTAGED.search(added.stderr)):
            complaint = added.stderr.decode(errors="replace").strip()
            raise self.failure(f"git add failed in {self.folder}: {complaint}")
        yield git
        # After a failure it goes with the run folder.
        await self.machine.run(["rm", "-f", index], cwd="/")

    async def _overlook_no_file(self) -> None:
        """Clear the marks that hide a file's edits, but for what a sparse checkout leaves out."""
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
                raise self.failure(f"the machine of {self.folder} has no git: install it") from None
            if not (done.status and _CONTENDED.search(done.stderr) and (wait := next(waits, 0))):
                return done
            await asyncio.sleep(wait)

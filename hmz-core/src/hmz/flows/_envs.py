"""Environments as a flow sees them: a folder on a machine, and what the flow may do there."""

import os
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from hmz.flows._kinds import EnvBackendKind, KindName
from hmz.flows._mixins import STANDS_FOR, refuse_attribute
from hmz.flows._runtime import EnvHandle
from hmz.flows.errors import CapabilityNotGranted

_Path: TypeAlias = str | os.PathLike[str]


class EnvMixin:
    """The base of environment capabilities: each class that names it as a direct base is one.

    An extension lists the mixins that it implements. Their methods reach it through `_forward`.
    """

    _handle: EnvHandle

    def __init__(self, handle: EnvHandle) -> None:
        self._handle = handle

    async def _forward(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Await the method of this name on the extension that implements this mixin."""
        return await self._handle.forward(method, *args, **kwargs)

    async def _derive(self, method: str, /, *args: Any, **kwargs: Any) -> Self:
        """Forward a method that returns a folder, and return this environment in that folder."""
        return type(self)(self._handle.moved_to(await self._forward(method, *args, **kwargs)))


class Env:
    """A role that a folder on some machine fills. Subclass it, with mixins, to ask for more."""

    def __init__(self, handle: EnvHandle) -> None:
        self._handle = handle

    @property
    def role(self) -> str:
        """The name of the role in the flow's `EnvCollection`."""
        return self._handle.role

    @property
    def workdir(self) -> PurePosixPath:
        """The folder's absolute path on its machine."""
        return self._handle.workdir

    @property
    def backend(self) -> EnvBackendKind | KindName:
        """The kind of environment: the `KIND` of `-e ROLE=KIND@WHERE`."""
        return EnvBackendKind.named(self._handle.backend)

    @property
    def provider(self) -> str:
        """The host or partition: the `WHERE` of `-e ROLE=KIND@WHERE`."""
        return self._handle.provider

    @property
    def available(self) -> bool:
        """Whether the machine could be reached when it was last tried."""
        return self._handle.available

    async def derive_subdir(self, *, subdir: _Path) -> Self:
        """Return this environment in a subfolder, which is created if it is missing.

        Raises:
            ValueError: `subdir` is outside the workdir.
        """
        return type(self)(await self._handle.subdir(os.fspath(subdir)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.role!r} at {self.backend}:{self.workdir}>"

    # Hidden from type checkers, so that they still report an undeclared method.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            refuse_attribute(self, name, EnvMixin)


class LocalEnv(Env):
    """A folder on this machine. The default is the folder that the run was started in."""


class ShellEnvMixin(EnvMixin):
    """Grants `exec` of one program, without a shell."""

    async def exec(
        self, argv: Sequence[str], *, timeout: float = 0, check: bool = False
    ) -> tuple[int, str, str]:
        """Run a program in the workdir, without a fence, and return its status, stdout and stderr.

        After a timeout or a cancellation, every process that it started is ended. Of a stream that
        is over 64 MiB, it returns a line which says how much was cut, and then the last MiB.

        Raises:
            EnvCommandFailed: `check` is set, and the status is not 0.
            EnvCommandTimeout: It ran for `timeout` seconds. Zero means no limit.
            EnvFileNotFound: The program does not exist.
        """
        if isinstance(argv, str):
            raise CapabilityNotGranted(
                f"{self._handle.role!r} was not granted scripts: pass exec a list of arguments, "
                "or add BashEnvMixin to the role's type"
            )
        return await self._handle.exec(argv, timeout, check)


class BashEnvMixin(ShellEnvMixin, EnvMixin):
    """Grants `exec` of a bash script as well."""

    async def exec(
        self, argv: Sequence[str] | str, *, timeout: float = 0, check: bool = False
    ) -> tuple[int, str, str]:
        """Like `ShellEnvMixin.exec`, but a string is run as a bash script."""
        return await self._handle.exec(argv, timeout, check)


class FilesEnvMixin(EnvMixin):
    """Grants `read` and `write`. A relative path starts at the workdir."""

    async def read(self, path: _Path) -> bytes:
        """Return a file's contents. Raises `EnvFileNotFound` or `EnvPermissionDenied`."""
        return await self._handle.read(os.fspath(path))

    async def write(self, path: _Path, data: bytes) -> None:
        """Replace a file atomically, creating its parent folders. Raises `EnvPermissionDenied`."""
        await self._handle.write(os.fspath(path), data)


class GitWorktreeEnvMixin(EnvMixin):
    """Grants `derive_worktree` and `remove_worktree`."""

    async def derive_worktree(
        self,
        *,
        ref: str | None = None,
        dir: _Path | None = None,
        branch: str | None = None,
        merge: str | None = None,
        temporary: bool = False,
    ) -> Self:
        """Return this environment in a new worktree, which is kept if it holds work.

        Args:
            ref: The commit to start from. The default is HEAD.
            dir: Where to put it. The default is a folder of hmz's.
            branch: The branch to check out until the run ends, which is created at `ref` if it is
                missing. A resumed run finds the worktree by it. The default is a detached HEAD.
            merge: A commit to merge before the worktree is set up.
            temporary: Keep nothing of it afterwards. Use it for one that only runs a check.

        Raises:
            WorktreeError: It could not be created, or `branch` is checked out elsewhere.
            MergeConflict: `merge` conflicts with `ref`. No worktree is left.
            ValueError: A temporary worktree was given a `dir` or a `branch`.
        """
        if temporary and (dir is not None or branch):
            raise ValueError("a temporary worktree takes no dir or branch: leave one of them out")
        folder = None if dir is None else os.fspath(dir)
        # Pass only what is used, since an older extension takes none of these.
        options = {"branch": branch, "merge": merge, "temporary": temporary}
        used = {name: value for name, value in options.items() if value}
        return await self._derive("derive_worktree", ref=ref, dir=folder, **used)

    async def remove_worktree(self, tree: Env) -> str | None:
        """Remove a derived worktree, with its ignored files. Return the ref of any work it held.

        Raises:
            WorktreeError: It is not from `derive_worktree`, or has work that no ref can hold.
        """
        ref: str | None = await self._forward("remove_worktree", str(tree.workdir))
        return ref


class GitRepoEnvMixin(EnvMixin):
    """Grants commits and merges in the whole checkout. They run no hook, and are not signed.

    Each method raises `EnvError` if git fails, and finishes what it has begun if it is cancelled.
    """

    async def head(self) -> str:
        """Return the commit that is checked out."""
        return str(await self._forward("head"))

    async def commit_of(self, ref: str) -> str | None:
        """Return the commit that `ref` names, or None if it names none."""
        commit: str | None = await self._forward("commit_of", ref)
        return commit

    async def commit(self, message: str) -> str | None:
        """Commit all changes, which concludes a merge. Return the commit, or None if none.

        In a worktree that was derived for a branch, it goes there even if an agent has left it.

        Raises:
            MergeConflict: A conflict is unresolved, a file has gained conflict markers, or a rebase
                is unfinished. Nothing is committed.
        """
        commit: str | None = await self._forward("commit", message)
        return commit

    async def diff(self, base: str | None = None, ref: str | None = None) -> str:
        """Return the patch from where the work forked from `base`, as a pull request shows it.

        Args:
            base: The default is HEAD.
            ref: The work. The default is the files as they are, untracked ones included.
        """
        return str(await self._forward("diff", base, ref))

    async def merge(self, ref: str, *, keep_conflicts: bool = False) -> str:
        """Merge `ref`, by a fast-forward where that is possible, and return the new `head()`.

        Raises:
            MergeConflict: The merge is undone, unless `keep_conflicts` leaves it for `commit`.
        """
        return str(await self._forward("merge", ref, keep_conflicts=keep_conflicts))

    async def shelve(self) -> str | None:
        """Undo the uncommitted changes and any merge. Return the ref that keeps them, or None."""
        ref: str | None = await self._forward("shelve")
        return ref

    async def advance(self, branch: str, ref: str) -> None:
        """Create `branch` at `ref`, or fast-forward it. It must not be checked out anywhere."""
        await self._forward("advance", branch, ref)


class RewindableEnvMixin(EnvMixin):
    """The methods of `GitEnvMixin`. A role that declares it asks for that capability."""

    async def snapshot(self, name: str | None = None) -> str:
        """Save the files under a ref, and return it. No file, index or branch changes.

        Raises:
            RewindError: The snapshot could not be taken.
        """
        return str(await self._forward("snapshot", name))

    async def rewind(self, ref: str) -> None:
        """Restore the files to what they were at `ref`. Raises `RewindError` if that fails."""
        await self._forward("rewind", ref)

    async def snapshots(self) -> list[str]:
        """Return the refs of the snapshots taken here, oldest first."""
        return list(await self._forward("snapshots"))


class GitEnvMixin(RewindableEnvMixin, EnvMixin):
    """Grants snapshots of the files that git does not ignore, tracked or not."""


STANDS_FOR[RewindableEnvMixin] = GitEnvMixin


class TemporaryClonedDirEnvMixin(EnvMixin):
    """Grants copies of the workdir. Each is removed when its call ends, unless that can resume."""

    async def derive_temp_clone(self, id: str) -> Self:
        """Return this environment in the copy named `id`, which is made on first use.

        Raises:
            TempCloneBusy: Another call is using that copy.
            ScratchError: It could not be made.
        """
        return await self._derive("derive_temp_clone", id)

    async def destroy_temp_clone(self, id: str) -> None:
        """Remove the copy named `id`."""
        await self._forward("destroy_temp_clone", id)


class ScratchDirEnvMixin(EnvMixin):
    """Grants empty folders. Each is removed when its call ends, unless that can resume."""

    async def derive_scratch(self, id: str) -> Self:
        """Return this environment in the scratch folder named `id`. Raises `ScratchError`."""
        return await self._derive("derive_scratch", id)

    async def destroy_scratch(self, id: str) -> None:
        """Remove the scratch folder named `id`."""
        await self._forward("destroy_scratch", id)


class CPUEnvMixin(EnvMixin):
    """Needs a machine with `_cpu_count` CPUs."""

    _cpu_count: ClassVar[int] = 1


class MemoryEnvMixin(EnvMixin):
    """Needs a machine with `_memory` bytes of memory."""

    _memory: ClassVar[int] = 0


class GPUEnvMixin(EnvMixin):
    """Needs a machine with `_gpu_count` GPUs of `_gpu_memory` bytes each."""

    _gpu_count: ClassVar[int] = 1
    _gpu_memory: ClassVar[int] = 0


class ImageEnvMixin(EnvMixin):
    """Names the `_image` to use if the role is given a container. Other kinds ignore it."""

    _image: ClassVar[str] = ""

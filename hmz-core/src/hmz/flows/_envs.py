"""Environments as a flow sees them: a folder on a machine, and what the flow may do there."""

import os
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from hmz.flows._mixins import refuse_attribute
from hmz.flows._runtime import EnvHandle
from hmz.flows.errors import CapabilityNotGranted

_Path: TypeAlias = str | os.PathLike[str]


class EnvMixin:
    """The mark of an environment capability: a class that names this as a base is one.

    An environment extension lists the mixins it serves. Their methods reach it through `_forward`.
    """

    _handle: EnvHandle

    def __init__(self, handle: EnvHandle) -> None:
        self._handle = handle

    async def _forward(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Await the method of this name on the extension that serves this mixin."""
        return await self._handle.forward(method, *args, **kwargs)

    async def _derive(self, method: str, /, *args: Any, **kwargs: Any) -> Self:
        """Forward a method that answers with a folder, and give this environment in that folder."""
        return type(self)(self._handle.moved_to(await self._forward(method, *args, **kwargs)))


class Env:
    """A role that a folder on some machine fills. Subclass it, with mixins, to ask for more."""

    def __init__(self, handle: EnvHandle) -> None:
        self._handle = handle

    @property
    def role(self) -> str:
        return self._handle.role

    @property
    def workdir(self) -> PurePosixPath:
        return self._handle.workdir

    @property
    def backend(self) -> str:
        """The kind of environment: the `KIND` of `-e ROLE=KIND@WHERE`."""
        return self._handle.backend

    @property
    def provider(self) -> str:
        """The host or partition: the `WHERE` of `-e ROLE=KIND@WHERE`."""
        return self._handle.provider

    @property
    def available(self) -> bool:
        """Whether the machine could be reached when it was last tried."""
        return self._handle.available

    async def derive_subdir(self, *, subdir: _Path) -> Self:
        """This environment in a folder under its workdir, which is made if it is missing."""
        return type(self)(await self._handle.subdir(os.fspath(subdir)))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.role!r} at {self.backend}:{self.workdir}>"

    # Hidden from type checkers, to which an undeclared method must stay an error.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            refuse_attribute(self, name, EnvMixin)


class LocalEnv(Env):
    """A folder on this machine. Left out, it is the folder that the run was started in."""


class ShellEnvMixin(EnvMixin):
    """Grants `exec` of one program, with no shell between."""

    async def exec(self, argv: Sequence[str], *, timeout: float = 0) -> tuple[int, str, str]:
        """Run a program in the workdir, unfenced, and give its status, stdout and stderr.

        Past `timeout` seconds (0 is no limit), or if cancelled, all that it started is ended.
        """
        if isinstance(argv, str):
            raise CapabilityNotGranted(
                f"{self._handle.role!r} was not granted scripts: pass exec a list of arguments, "
                "or add BashEnvMixin to the role's type"
            )
        return await self._handle.exec(argv, timeout)


class BashEnvMixin(ShellEnvMixin, EnvMixin):
    """Grants `exec` of a bash script as well."""

    async def exec(self, argv: Sequence[str] | str, *, timeout: float = 0) -> tuple[int, str, str]:
        """As `ShellEnvMixin.exec`, and a string is run by bash."""
        return await self._handle.exec(argv, timeout)


class FilesEnvMixin(EnvMixin):
    """Grants `read` and `write`. A relative path starts at the workdir."""

    async def read(self, path: _Path) -> bytes:
        return await self._handle.read(os.fspath(path))

    async def write(self, path: _Path, data: bytes) -> None:
        """Replace a file in one step, making its parent folders."""
        await self._handle.write(os.fspath(path), data)


class GitWorktreeEnvMixin(EnvMixin):
    """Grants `derive_worktree`."""

    async def derive_worktree(self, *, ref: str | None = None, dir: _Path | None = None) -> Self:
        """This environment in a new detached worktree at `ref`, which is kept if it holds work."""
        folder = None if dir is None else os.fspath(dir)
        return await self._derive("derive_worktree", ref=ref, dir=folder)


class GitEnvMixin(EnvMixin):
    """Grants snapshots of the files that git does not ignore, tracked or not."""

    async def snapshot(self, name: str | None = None) -> str:
        """Keep the files as they are now, changing no file, index or branch, and give a ref."""
        return str(await self._forward("snapshot", name))

    async def rewind(self, ref: str) -> None:
        """Put the files back as they were at `ref`."""
        await self._forward("rewind", ref)

    async def snapshots(self) -> list[str]:
        """The refs of the snapshots taken here, oldest first."""
        return list(await self._forward("snapshots"))


class TemporaryClonedDirEnvMixin(EnvMixin):
    """Grants copies of the workdir. One goes with the call that made it, unless that can resume."""

    async def derive_temp_clone(self, id: str) -> Self:
        return await self._derive("derive_temp_clone", id)

    async def destroy_temp_clone(self, id: str) -> None:
        await self._forward("destroy_temp_clone", id)


class ScratchDirEnvMixin(EnvMixin):
    """Grants empty folders. One goes with the call that made it, unless that can resume."""

    async def derive_scratch(self, id: str) -> Self:
        return await self._derive("derive_scratch", id)

    async def destroy_scratch(self, id: str) -> None:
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

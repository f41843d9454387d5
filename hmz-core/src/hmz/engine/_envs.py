"""An environment as one call holds it."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, Self

from hmz.flows import UnsupportedOperation
from hmz.plugins import EnvRole, EnvUse, Workspace

if TYPE_CHECKING:
    from hmz.engine._calls import Call


class EnvGrant:
    """The handle behind an `Env`."""

    def __init__(self, call: Call, declared: EnvRole, workspace: Workspace) -> None:
        self.declared = declared
        self.workspace = workspace
        self.role = declared.name
        self.backend = workspace.backend
        self.provider = workspace.provider
        self.workdir = PurePosixPath(workspace.workdir)
        self._call = call
        self._machine = workspace.machine

    @property
    def available(self) -> bool:
        return self._machine.available

    async def exec(self, command: Sequence[str] | str, timeout: float) -> tuple[int, str, str]:
        if not isinstance(command, str):
            command = [os.fspath(argument) for argument in command]
            if not command:
                raise ValueError("exec needs a program to run")
        if timeout and not timeout > 0:
            raise ValueError(f"exec's timeout is seconds, or 0 for none, not {timeout!r}")
        await self._call.engine.hold_if_abandoned()
        done = await self._machine.run(command, cwd=self.workspace.workdir, timeout=timeout)
        return (
            done.status,
            done.stdout.decode(errors="replace"),
            done.stderr.decode(errors="replace"),
        )

    async def read(self, path: str) -> bytes:
        await self._call.engine.hold_if_abandoned()
        return await self._machine.read(self._absolute(path))

    async def write(self, path: str, data: bytes) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"write takes bytes, not {type(data).__name__}: encode text first")
        await self._call.engine.hold_if_abandoned()
        await self._machine.write(self._absolute(path), bytes(data))

    async def subdir(self, path: str) -> Self:
        folder = posixpath.normpath(self.workdir / path)
        if not PurePosixPath(folder).is_relative_to(self.workdir):
            raise ValueError(f"{path!r} is not under {self.workdir}: deriving only narrows")
        await self._call.engine.hold_if_abandoned()
        await self._machine.make_folder(folder)
        return self.moved_to(folder)

    def moved_to(self, workdir: str) -> Self:
        return type(self)(self._call, self.declared, replace(self.workspace, workdir=str(workdir)))

    async def forward(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        call = self._call
        await call.engine.hold_if_abandoned()
        mixins = [one for one in self.declared.cls.__mro__ if one in self.declared.mixins]
        # A mixin may forward a name that it does not itself define.
        for mixin in sorted(mixins, key=lambda one: method not in vars(one)):
            extension = call.engine.extension(self.workspace, mixin)
            if serve := getattr(extension, method, None):
                use = EnvUse(
                    workspace=self.workspace,
                    call=call.key,
                    can_resume=call.can_resume,
                    at_call_end=call.cleanups.append,
                )
                return await serve(use, *args, **kwargs)
        raise UnsupportedOperation(f"no extension serves {method} for {self.role!r}")

    def _absolute(self, path: str) -> str:
        if path.startswith("~/"):
            return posixpath.join(self._machine.home, path[2:])
        return str(self.workdir / path)

"""The engine's side of an `Env`."""

import os
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, Self

from hmz.engine._commands import CommandLog, command_failed
from hmz.engine._instances import Extensions
from hmz.engine._scope import CallScope
from hmz.flows import Env, UnsupportedOperation
from hmz.flows._mixins import STANDS_FOR
from hmz.plugins import EnvRole, EnvUse, Workspace


class GrantedEnv:
    """Implements `EnvHandle`: a workspace in one role of one flow call."""

    def __init__(
        self,
        declared: EnvRole,
        workspace: Workspace,
        scope: CallScope,
        extensions: Extensions,
        commands: CommandLog,
    ) -> None:
        self.declared = declared
        self.workspace = workspace
        self.role = declared.name
        self.backend = workspace.backend
        self.provider = workspace.provider
        self.workdir = PurePosixPath(workspace.workdir)
        self._scope = scope
        self._extensions = extensions
        self._commands = commands
        self._machine = workspace.machine

    @property
    def available(self) -> bool:
        return self._machine.available

    async def exec(
        self, command: Sequence[str] | str, timeout: float, check: bool = False
    ) -> tuple[int, str, str]:
        if not isinstance(command, str):
            command = [os.fspath(argument) for argument in command]
            if not command:
                raise ValueError("exec needs a program to run")
        if timeout and not timeout > 0:
            raise ValueError(f"exec's timeout is seconds, or 0 for none, not {timeout!r}")
        await self._scope.block_if_abandoned()
        running = self._machine.run_keeping_tail(
            command, cwd=self.workspace.workdir, variables=self.workspace.variables, timeout=timeout
        )
        done = await self._commands.run(running, command, self._scope.number, str(self.workdir))
        stdout, stderr = (data.decode(errors="replace") for data in (done.stdout, done.stderr))
        if check and done.status:
            raise command_failed(command, done.status, stdout, stderr)
        return done.status, stdout, stderr

    async def read(self, path: str) -> bytes:
        await self._scope.block_if_abandoned()
        return await self._machine.read(self._absolute(path))

    async def write(self, path: str, data: bytes) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"write takes bytes, not {type(data).__name__}: encode text first")
        await self._scope.block_if_abandoned()
        await self._machine.write(self._absolute(path), bytes(data))

    async def subdir(self, path: str) -> Self:
        folder = posixpath.normpath(self.workdir / path)
        if not PurePosixPath(folder).is_relative_to(self.workdir):
            raise ValueError(f"{path!r} is not under {self.workdir}: name a folder inside it")
        await self._scope.block_if_abandoned()
        await self._machine.make_folder(folder)
        return self._with(replace(self.workspace, workdir=folder))

    def moved_to(self, workdir: str | Workspace) -> Self:
        """Return this environment in another folder. Its variables follow, unless given anew."""
        if isinstance(workdir, Workspace):
            workspace = workdir
        else:
            workspace = replace(self.workspace, workdir=str(workdir))
        self._scope.workdirs.add_derived(workspace.workdir)
        return self._with(workspace)

    async def forward(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        await self._scope.block_if_abandoned()
        # Try the mixins that define `method` first. The others may forward it from another method.
        for base in sorted(self.declared.cls.__mro__, key=lambda base: method not in vars(base)):
            if (mixin := STANDS_FOR.get(base, base)) not in self.declared.mixins:
                continue
            extension = self._extensions.get(self.workspace, mixin)
            if implementation := getattr(extension, method, None):
                use = EnvUse(
                    workspace=self.workspace,
                    call=self._scope.key,
                    can_resume=self._scope.can_resume,
                    at_call_end=self._scope.cleanups.append,
                )
                return await implementation(use, *args, **kwargs)
        raise UnsupportedOperation(f"no extension implements {method} for {self.role!r}")

    def _with(self, workspace: Workspace) -> Self:
        return type(self)(self.declared, workspace, self._scope, self._extensions, self._commands)

    def _absolute(self, path: str) -> str:
        if path.startswith("~/"):
            return posixpath.join(self._machine.home, path[2:])
        return str(self.workdir / path)


def workspace_of(env: object) -> Workspace:
    """Return the workspace behind one of a flow's environments."""
    if isinstance(env, Env) and isinstance(env._handle, GrantedEnv):
        return env._handle.workspace
    raise TypeError(f"env must be one of the flow's environments, not {env!r}")

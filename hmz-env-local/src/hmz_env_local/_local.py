"""The `local` kind: folders on the machine that hmz runs on."""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Self

import anyio.to_thread

from hmz.flows.errors import EnvUnavailable, InputError
from hmz.plugins import RUN_MARK, EnvKind, EnvRequest, Services, Workspace, run_shielded
from hmz_env_local._machine import SupervisedMachine
from hmz_env_local._supervisor import folders
from hmz_env_local._supervisor.host import describe
from hmz_env_local._supervisor.wire import Refusal
from hmz_env_local._sweeping import Sweeper, own_sweeper

# What hmz's own interpreter may need to start, whatever the machine's variables are.
_LOADER_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class LocalMachine(SupervisedMachine):
    """The machine that hmz runs on. Make one with `open`."""

    _is_parent = True

    @classmethod
    async def open(cls, variables: Mapping[str, str] | None = None) -> Self:
        """`variables`, with their HOME and PATH, are the machine's. None means `os.environ`."""
        variables = dict(os.environ if variables is None else variables)
        # What the machine starts is its keepers' to end.
        variables.pop(RUN_MARK, None)
        loader = {name: os.environ[name] for name in _LOADER_PATHS if name in os.environ}
        machine = cls("this machine", launch_variables={**variables, **loader})
        try:
            machine._adopt(describe(variables, folders.make_root(variables)))
        except Refusal as refusal:
            raise EnvUnavailable(str(refusal)) from None
        try:
            # The supervisor starts up while the caller gets on; the first use waits for it.
            await machine._launch()
        except BaseException:
            await machine.aclose()
            raise
        return machine

    async def launch_command(self, python_arguments: Sequence[str]) -> Sequence[str]:
        return [sys.executable, *python_arguments]

    async def aclose(self) -> None:
        try:
            await super().aclose()
        finally:
            # A supervisor that was killed has left the folder for a successor.
            if self._root and os.path.exists(self._root):
                await run_shielded(anyio.to_thread.run_sync(folders.remove, self._root))


class LocalKind(EnvKind):
    """All the local roles of a run share one machine."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._machine: LocalMachine | None = None
        self._sweeper: Sweeper | None = None
        self._opening = asyncio.Lock()

    async def open(self, request: EnvRequest) -> Workspace:
        if request.where:
            raise InputError(
                f"{request.role}: local is this machine, so it takes no @{request.where}: "
                f"write -e {request.role}=local or -e {request.role}=local/PATH"
            )
        workdir = os.path.abspath(self.services.folder / os.path.expanduser(request.workdir))
        if not os.path.isdir(workdir):
            fault = "is not a folder" if os.path.exists(workdir) else "does not exist"
            raise EnvUnavailable(f"{request.role}: the workdir {workdir} {fault}")
        async with self._opening:
            if self._machine is None:
                self._machine = await LocalMachine.open()
                if sweeper := own_sweeper():
                    self._sweeper = sweeper
                    sweeper.run_began()
        return Workspace(machine=self._machine, workdir=workdir, backend="local", is_local=True)

    async def aclose(self, *, finished: bool) -> None:
        try:
            if self._machine is not None:
                await self._machine.aclose()
        finally:
            if self._sweeper is not None:
                # Not asyncio's few threads, which may all be waiting on what is to be swept.
                await run_shielded(anyio.to_thread.run_sync(self._sweeper.run_ended))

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
from hmz_env_local._orphans import OrphanKiller, get_orphan_killer
from hmz_env_local._supervisor.folders import RunFolders
from hmz_env_local._supervisor.host import describe
from hmz_env_local._supervisor.wire import RequestError

# hmz's own interpreter may need these to start, so they are passed on whatever `variables` holds.
_LOADER_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


class LocalMachine(SupervisedMachine):
    """The machine that hmz runs on. Create one with `open`, and release it with `aclose`."""

    _supervisor_is_child = True

    @classmethod
    async def open(cls, variables: Mapping[str, str] | None = None) -> Self:
        """Start a supervisor on this machine, and return the machine.

        Args:
            variables: The environment variables that its processes inherit, including HOME and
                PATH. Defaults to `os.environ`.

        Raises:
            EnvUnavailable: No temporary folder can be created.
        """
        variables = dict(os.environ if variables is None else variables)
        # The subreapers stop this machine's processes, so the orphan killer must not.
        variables.pop(RUN_MARK, None)
        # The supervisor finds hmz's folders from this, and has another working directory.
        if (chosen := variables.get("HMZ_HOME")) and not chosen.startswith("~"):
            variables["HMZ_HOME"] = os.path.abspath(chosen)
        loader = {name: os.environ[name] for name in _LOADER_PATHS if name in os.environ}
        machine = cls("this machine", launch_variables={**variables, **loader})
        try:
            machine._apply_description(describe(variables, RunFolders.make(variables)))
        except RequestError as error:
            raise EnvUnavailable(str(error)) from None
        try:
            # Do not wait for the handshake: the supervisor starts in the background, and the first
            # call waits for it.
            await machine._launch()
        except BaseException:
            await machine.aclose()
            raise
        return machine

    async def launch_command(self, python_arguments: Sequence[str]) -> Sequence[str]:
        """Return the command that runs hmz's own interpreter with `python_arguments`."""
        return [sys.executable, *python_arguments]

    async def aclose(self) -> None:
        """Stop every process and remove `run_folder`. Calling it again does nothing."""
        try:
            await super().aclose()
        finally:
            # A killed supervisor leaves its folders behind for the next one to reuse.
            if self._folders and os.path.exists(self._folders.private):
                await run_shielded(anyio.to_thread.run_sync(self._folders.remove))


class LocalKind(EnvKind):
    """Opens local workspaces. All the local roles of a run share one machine."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._machine: LocalMachine | None = None
        self._orphan_killer: OrphanKiller | None = None
        self._open_lock = asyncio.Lock()

    async def open(self, request: EnvRequest) -> Workspace:
        if request.where:
            raise InputError(
                f"{request.role}: local means this machine, so it takes no @{request.where}: "
                f"write -e {request.role}=local or -e {request.role}=local/PATH"
            )
        workdir = os.path.abspath(self.services.folder / os.path.expanduser(request.workdir))
        if not os.path.isdir(workdir):
            problem = "is not a folder" if os.path.exists(workdir) else "does not exist"
            raise EnvUnavailable(f"{request.role}: the workdir {workdir} {problem}")
        async with self._open_lock:
            if self._machine is None:
                self._machine = await LocalMachine.open()
                self._machine.protect(str(self.services.folder))
                if killer := get_orphan_killer():
                    self._orphan_killer = killer
                    killer.run_started()
        self._machine.protect(workdir)
        return Workspace(machine=self._machine, workdir=workdir, backend="local", is_local=True)

    async def aclose(self, *, finished: bool) -> None:
        try:
            if self._machine is not None:
                await self._machine.aclose()
        finally:
            if self._orphan_killer is not None:
                # Use anyio's threads: asyncio's small pool may be full of threads that are waiting
                # for the very processes to be killed.
                await run_shielded(anyio.to_thread.run_sync(self._orphan_killer.run_ended))

"""A machine that is reached through a supervisor, however that is launched."""

import asyncio
import os
import sys
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from hmz.flows.errors import EnvConnectionError, EnvError, EnvUnavailable
from hmz.plugins import Fence, Machine, Process, Resources, run_shielded
from hmz_env_local._link import Link
from hmz_env_local._process import SupervisedProcess
from hmz_env_local._programs import program, python_arguments

# Each takes a fork of the supervisor.
_ERRANDS_AT_ONCE = 8


class SupervisedMachine(Machine):
    """A machine on which Python 3.8 or later runs hmz's supervisor, with nothing installed.

    A subclass says how to run Python there. Await `connect` before reading any attribute, and
    `aclose` at the end. A supervisor that loses its link ends its processes and removes
    `run_folder`; the next one makes that folder again, under the same name.

    `name` stands for the machine in errors. `launch_variables` are the launch command's, by
    default hmz's own. Give `patience` for a link that crosses a network: both ends give it up after
    that many seconds of silence, and the launch command dies with hmz. The launch itself may take
    `launch_patience` seconds, by default as many.
    """

    _is_parent = False

    def __init__(
        self,
        name: str,
        *,
        launch_variables: Mapping[str, str] | None = None,
        patience: float | None = None,
        launch_patience: float | None = None,
    ) -> None:
        self._name = name
        self._launch_variables = launch_variables
        self._patience = patience
        self._launch_patience = launch_patience or patience
        self._is_released = False
        self._root: str | None = None
        self._link: Link | None = None
        self._launching = asyncio.Lock()
        self._errands = asyncio.Semaphore(_ERRANDS_AT_ONCE)

    @abstractmethod
    async def launch_command(self, python_arguments: Sequence[str]) -> Sequence[str]:
        """The command, run here, that runs Python there with its stdin and stdout passed through.

        It is asked for at each connection. It may print anything before Python starts.
        """

    def explain_loss(self, complaint: str) -> EnvError:
        """The error for a link that failed or broke, given the end of the command's stderr."""
        reason = complaint or "its supervisor ended"
        return EnvConnectionError(f"the link to {self._name} was lost: {reason}")

    async def connect(self) -> None:
        """Reach the machine, unless it is reached already. Every other method does so too."""
        await self._connected()

    async def aclose(self) -> None:
        """End every process and remove `run_folder`. It may be called twice."""
        self.available, self._is_released = False, True
        await run_shielded(self._hang_up())

    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        fence: Fence | None = None,
    ) -> Process:
        if not argv:
            raise EnvError("the command is empty: name a program to run")
        link = await self._connected()
        return await SupervisedProcess.start(
            link,
            argv=list(argv),
            cwd=cwd,
            inherited=self.variables,
            variables=dict(variables or {}),
            home=self.home,
            fence=asdict(fence) if fence and self.can_fence else None,
        )

    async def which(self, program: str) -> str | None:
        await self.connect()
        found: str | None = await self._errand("which", program=program, variables=self.variables)
        return found

    async def read(self, path: str) -> bytes:
        data: bytes = await self._errand("read", path=path)
        return data

    async def write(self, path: str, data: bytes, *, executable: bool = False) -> None:
        # A write that was abandoned could land after a later one.
        await run_shielded(self._errand("write", data, path=path, executable=executable))

    async def make_folder(self, path: str) -> None:
        await self._errand("make_folder", path=path)

    async def resources(self) -> Resources:
        await self.connect()
        return Resources(**await self._errand("resources", variables=self.variables))

    async def _errand(self, name: str, data: bytes | None = None, **arguments: object) -> Any:
        async with self._errands:
            link = await self._connected()
            return await link.ask(name, data, arguments=arguments)

    def _adopt(self, description: Mapping[str, Any]) -> None:
        self._root = description["root"]
        self.home = description["home"]
        self.variables = description["variables"]
        self.run_folder = description["run_folder"]
        self.can_fence = description["can_fence"]

    async def _connected(self) -> Link:
        link = await self._launch()
        description = await link.greeting()
        if self._root is None:
            self._adopt(description)
        return link

    async def _launch(self) -> Link:
        async with self._launching:
            if self._link is not None and self._link.is_closing:
                await self._link.aclose()
                self._link = None
            if self._is_released:
                raise EnvUnavailable(f"{self._name} has been released: its run is over")
            if self._link is None:
                command, first_line = await self._plan_launch()
                self._link = Link(self.explain_loss)
                await run_shielded(self._link.open(command, self._launch_variables, first_line))
            return self._link

    async def _plan_launch(self) -> tuple[Sequence[str], bytes]:
        command = list(await self.launch_command(python_arguments("hmz-supervisor")))
        parent = os.getpid() if self._is_parent else None
        server = program("server", self._root, parent, self._patience)
        if self._patience is None:
            return command, server
        relay = program(
            "relay", command, server, os.getpid(), self._patience, self._launch_patience
        )
        return [sys.executable, *python_arguments("hmz-relay")], relay

    async def _hang_up(self) -> None:
        async with self._launching:
            if self._link is not None:
                await self._link.aclose()

"""`SupervisedMachine`: a machine controlled through a supervisor process."""

import asyncio
import os
import sys
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from anyio.abc import ByteStream

from hmz.flows.errors import EnvConnectionError, EnvError, EnvUnavailable
from hmz.plugins import (
    SUPERVISOR_TITLE,
    Fence,
    Forward,
    ForwardedPort,
    Machine,
    Process,
    Resources,
    run_shielded,
)
from hmz_env_local._bootstrap import bootstrap_line, python_arguments
from hmz_env_local._connection import Connection
from hmz_env_local._forward import SupervisedForward, SupervisedPort
from hmz_env_local._process import SupervisedProcess
from hmz_env_local._supervisor.folders import RunFolders

# Each file operation forks the supervisor.
_MAX_CONCURRENT_FILE_OPS = 8


class SupervisedMachine(Machine):
    """Base class for a machine that runs hmz's supervisor. It needs only Python 3.8 or later.

    A subclass implements `launch_command`. Await `connect` before reading any attribute, and
    `aclose` when done. A supervisor that loses its connection stops its processes and removes
    `run_folder`. The next supervisor recreates that folder at the same path.

    Args:
        name: What to call the machine in error messages.
        launch_variables: The launch command's environment variables. Defaults to hmz's own.
        patience: Seconds of silence after which both ends drop the connection. Set it when the
            connection crosses a network. It also makes the launch command exit when hmz dies.
        launch_patience: Seconds that the launch may take. Defaults to `patience`.
    """

    can_forward = can_forward_port = True
    _supervisor_is_child = False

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
        self._silence_timeout = patience
        self._launch_timeout = launch_patience or patience
        self._is_closed = False
        self._has_namespaces = False
        self._folders: RunFolders | None = None
        self._protected: list[str] = []
        self._connection: Connection | None = None
        self._launch_lock = asyncio.Lock()
        self._file_op_slots = asyncio.Semaphore(_MAX_CONCURRENT_FILE_OPS)

    @abstractmethod
    async def launch_command(self, python_arguments: Sequence[str]) -> Sequence[str]:
        """Return a local command that runs Python on the machine with `python_arguments`.

        The command must pass stdin and stdout through, and may print anything before Python starts.
        This method is called for every new connection.
        """

    def explain_loss(self, complaint: str) -> EnvError:
        """Return the error to raise when the connection fails or is lost.

        Args:
            complaint: The end of the launch command's stderr.
        """
        reason = complaint or "its supervisor exited"
        return EnvConnectionError(f"the connection to {self._name} was lost: {reason}")

    async def connect(self) -> None:
        """Connect to the machine if not yet connected. Other methods connect on demand too.

        Raises:
            EnvError: The connection failed (see `explain_loss`), or the machine is closed.
        """
        await self._get_connection()

    async def aclose(self) -> None:
        """Stop every process and remove `run_folder`. Calling it again does nothing."""
        self.available, self._is_closed = False, True
        await run_shielded(self._disconnect())

    def protect(self, path: str) -> None:
        """Keep fences from opening `path`, such as a role's workdir, as part of /tmp."""
        self._protected.append(path)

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
        ports = None
        if fence and fence.ports is not None and await self._uses_namespaces():
            ports = sorted(set(fence.ports))
        connection = await self._get_connection()
        return await SupervisedProcess.start(
            connection,
            argv=list(argv),
            cwd=cwd,
            inherited=self.variables,
            variables=dict(variables or {}),
            home=self.home,
            protected=self._protected,
            fence=asdict(fence) if fence and self.can_fence else None,
            ports=ports,
        )

    async def forward(self, on_connection: Callable[[ByteStream], object]) -> Forward:
        return await SupervisedForward(await self._get_connection(), on_connection).listen()

    async def forward_port(
        self, on_connection: Callable[[ByteStream], object], *, fenced_only: bool = False
    ) -> ForwardedPort:
        fenced_only = fenced_only and await self._uses_namespaces()
        return await SupervisedPort(await self._get_connection(), on_connection).listen(fenced_only)

    async def check_network_fence(self) -> None:
        await self._uses_namespaces()

    def end_processes_threadsafe(self) -> None:
        if connection := self._connection:
            connection.terminate_threadsafe()

    async def which(self, program: str) -> str | None:
        await self.connect()
        found: str | None = await self._file_op("which", program=program, variables=self.variables)
        return found

    async def read(self, path: str) -> bytes:
        data: bytes = await self._file_op("read", path=path)
        return data

    async def write(self, path: str, data: bytes, *, executable: bool = False) -> None:
        # Shielded, because a cancelled write could otherwise overwrite a later one.
        await run_shielded(self._file_op("write", data, path=path, executable=executable))

    async def make_folder(self, path: str) -> None:
        await self._file_op("make_folder", path=path)

    async def resources(self) -> Resources:
        await self.connect()
        return Resources(**await self._file_op("resources", variables=self.variables))

    async def _uses_namespaces(self) -> bool:
        """Return False on a machine that cannot make them, but has no network to cut off."""
        if not self._has_namespaces:
            self._has_namespaces = await self._file_op("probe_network")
        return self._has_namespaces

    async def _file_op(self, name: str, data: bytes | None = None, **arguments: object) -> Any:
        async with self._file_op_slots:
            connection = await self._get_connection()
            return await connection.request(name, data, arguments=arguments)

    def _apply_description(self, description: Mapping[str, Any]) -> None:
        self._folders = RunFolders(*description["folders"])
        self.home = description["home"]
        self.variables = description["variables"]
        self.run_folder = description["run_folder"]
        self.can_fence = description["can_fence"]

    async def _get_connection(self) -> Connection:
        connection = await self._launch()
        description = await connection.handshake()
        if self._folders is None:
            self._apply_description(description)
        return connection

    async def _launch(self) -> Connection:
        async with self._launch_lock:
            if self._connection is not None and self._connection.is_closing:
                await self._connection.aclose()
                self._connection = None
            if self._is_closed:
                raise EnvUnavailable(f"{self._name} is closed: its run has ended")
            if self._connection is None:
                command, first_line = await self._build_launch()
                self._connection = Connection(self._name, self.explain_loss)
                await run_shielded(
                    self._connection.open(command, self._launch_variables, first_line)
                )
            return self._connection

    async def _build_launch(self) -> tuple[Sequence[str], bytes]:
        command = list(await self.launch_command(python_arguments(SUPERVISOR_TITLE)))
        parent = os.getpid() if self._supervisor_is_child else None
        earlier = self._folders and (self._folders.scratch, self._folders.private)
        server = bootstrap_line("server", earlier, parent, self._silence_timeout)
        if self._silence_timeout is None:
            return command, server
        relay = bootstrap_line(
            "relay", command, server, os.getpid(), self._silence_timeout, self._launch_timeout
        )
        return [sys.executable, *python_arguments("hmz-relay")], relay

    async def _disconnect(self) -> None:
        async with self._launch_lock:
            if self._connection is not None:
                await self._connection.aclose()

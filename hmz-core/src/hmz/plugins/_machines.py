"""A machine, which starts processes and reads and writes files. Paths are absolute and POSIX."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from anyio.abc import ByteStream

from hmz._utils.text import command_line
from hmz.flows import EnvUnavailable, Permission, PermissionKind
from hmz.flows._roles import Resources
from hmz.plugins._processes import Completed, Process, communicate

RUN_MARK = "HMZ_RUN_MARK"
"""The environment variable that `mark_process` sets to `PID-RANDOM`.

Every process that inherits the value is ended when the run, or this process, ends. Set it to ""
for a helper that exits by itself, or that may start one of the user's daemons.
"""

SUPERVISOR_TITLE = "hmz-supervisor"
"""An argument on the command line of the process that starts a machine's programs.

hmz treats its descendants as an agent's, and does not let them control a run.
"""

FENCE_VARIABLES = "HMZ_FENCE_VARIABLES"
"""The environment variable in which a machine names, with spaces between, those that it set for a
fence, such as `TMPDIR` and the caches. A CLI that filters its children's variables must keep them.
"""


def mark_process() -> None:
    """Have processes that a flow starts ended with its run. For a program that only runs flows."""
    os.environ[RUN_MARK] = f"{os.getpid()}-{os.urandom(8).hex()}"


def is_process_marked() -> bool:
    """Return True if this process called `mark_process`. An inherited mark is another run's."""
    return os.environ.get(RUN_MARK, "").startswith(f"{os.getpid()}-")


@dataclass(frozen=True)
class Fence:
    """What a process and its descendants may use. Only equal fences share a process.

    Besides the permission's scopes and the paths named here, a machine opens the program's own
    installation and its `run_folder` for reading, and for writing the devices, temporary folders,
    the project's caches, and the repository's git folder if the workdir is writable.
    """

    permission: Permission
    workdir: str
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    """Paths may start with `~/`. A missing writable path is created as a folder."""
    ports: tuple[int, ...] | None = None
    """If not None, the process gets a network of its own, with only loopback. These ports of the
    machine's loopback answer there too. Call `Machine.check_network_fence` before relying on it."""

    def restricts(self, machine: Machine) -> bool:
        """Return True if `machine` really confines a process that it starts with this fence."""
        return machine.can_fence and self.permission.system is not PermissionKind.ALL

    def opening(self, *, readable: Iterable[str] = (), writable: Iterable[str] = ()) -> Fence:
        """Return this fence with more paths readable or writable."""
        return replace(
            self, readable=(*self.readable, *readable), writable=(*self.writable, *writable)
        )


class Forward(ABC):
    """A Unix socket on a machine, whose connections arrive in hmz."""

    path: str
    """Any process of the same user on that machine can connect here, even from inside a fence."""
    python: str
    """The path of a Python 3.8 or later on that machine, to run a client with."""
    python_files: tuple[str, ...] = ()
    """The paths that a fence must let that Python read."""
    is_open: bool = True
    """False once it is closed, or the connection to the machine is lost. It does not reopen."""

    @abstractmethod
    async def aclose(self) -> None:
        """Remove the socket. Open connections stay open."""


class ForwardedPort(ABC):
    """A TCP port on a machine's 127.0.0.1, whose connections arrive in hmz."""

    port: int
    """Any process on that machine can connect here, another user's too, unless `fenced_only`."""
    is_open: bool = True
    """False once it is closed, or the connection to the machine is lost. It does not reopen."""

    @abstractmethod
    async def aclose(self) -> None:
        """Stop listening. Open connections stay open."""


class Machine(ABC):
    """A computer that an environment kind has connected to. Every failure is an `EnvError`.

    After an `EnvConnectionError` its processes are dead, and the next use connects again.
    """

    home: str
    """The user's home folder there."""
    variables: Mapping[str, str]
    """The environment that a process started here inherits."""
    run_folder: str
    """A private folder for this run's helpers and skills, removed when the run ends."""
    can_fence: bool
    """If False, `start` ignores its fence. The engine warns or refuses before that happens."""
    available: bool = True
    """Whether it could be reached when it was last tried."""
    can_forward: bool = False
    """Whether it implements `forward`. If not, a role with `_tools` or `_clis` is refused."""
    can_forward_port: bool = False
    """Whether it implements `forward_port`."""
    is_offline: bool = False
    """Whether it has only loopback, so that every session needs a plugin to reach its model."""

    @abstractmethod
    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        fence: Fence | None = None,
    ) -> Process:
        """Start a program, with `variables` added to the machine's own (None unsets one).

        Variables may be secret, so they must never appear in a command line. If this is cancelled,
        nothing is left running.

        Raises:
            EnvFileNotFound: The program does not exist.
            EnvUnavailable: `cwd` does not exist.
        """

    @abstractmethod
    async def which(self, program: str) -> str | None:
        """Return the path of `program` on this machine's PATH, or None."""

    @abstractmethod
    async def read(self, path: str) -> bytes:
        """Return a file's contents. Raises `EnvFileNotFound` or `EnvPermissionDenied`."""

    @abstractmethod
    async def write(self, path: str, data: bytes, *, executable: bool = False) -> None:
        """Replace a file atomically, keeping its mode and making its parents."""

    @abstractmethod
    async def make_folder(self, path: str) -> None:
        """Make a folder and its parents, unless it exists."""

    @abstractmethod
    async def resources(self) -> Resources:
        """Return the machine's CPUs, memory and GPUs."""

    async def forward(self, on_connection: Callable[[ByteStream], object]) -> Forward:
        """Listen on a new socket, until it is closed or the run ends.

        `on_connection` gets each connection, which it must close. It must not block.

        Raises:
            EnvUnavailable: `can_forward` is False.
        """
        raise EnvUnavailable(f"{type(self).__name__} has no channel back to hmz")

    async def forward_port(
        self, on_connection: Callable[[ByteStream], object], *, fenced_only: bool = False
    ) -> ForwardedPort:
        """Like `forward`, but listen on a free TCP port of the machine's loopback.

        With `fenced_only`, it answers only in a network of a `Fence` that has it among its `ports`,
        unless the machine as a whole has no network.

        Raises:
            EnvUnavailable: `can_forward_port` is False.
        """
        raise EnvUnavailable(f"{type(self).__name__} cannot forward a port to hmz")

    async def check_network_fence(self) -> None:
        """Check that `start` enforces `Fence.ports`, or that this machine has only loopback.

        Raises:
            EnvUnavailable: It does not. The message says what to enable.
        """
        raise EnvUnavailable("its environment has no network fence: use another, or update it")

    async def run(
        self,
        command: Sequence[str] | str,
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        input: bytes = b"",
        timeout: float = 0,
    ) -> Completed:
        """Run a list of arguments, or a string as a bash script, and wait for it to exit.

        After an error or a cancellation, everything that it started is ended. Background processes
        of a command that exited by itself keep running until the run ends.

        Raises:
            EnvCommandTimeout: It ran for `timeout` seconds. Zero means no limit.
            EnvError: It printed more than `limits.COMMAND_OUTPUT_BYTES`.
        """
        process = await self.start(_argv(command), cwd=cwd, variables=variables)
        return await communicate(process, input, timeout, _shown(command))

    async def run_keeping_tail(
        self,
        command: Sequence[str] | str,
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        timeout: float = 0,
    ) -> Completed:
        """Like `run`, for a command that may print without end. A flow's `exec` uses this.

        Of a stream that is over `limits.COMMAND_OUTPUT_BYTES`, it returns a line which says how
        much was cut, and then the end. A machine that overrides only `run` gets that called.
        """
        if type(self).run is not Machine.run:
            return await self.run(command, cwd=cwd, variables=variables, timeout=timeout)
        process = await self.start(_argv(command), cwd=cwd, variables=variables)
        return await communicate(process, b"", timeout, _shown(command), keep_tail=True)

    def cli_variables(self, cli: str) -> Mapping[str, str]:
        """Return the variables that only this CLI's sessions get here, under their account's."""
        return {}

    def end_processes_threadsafe(self) -> None:  # noqa: B027
        """Have every process that is running here end soon, as if the connection had been lost.

        hmz calls this from another thread, when a stopped flow is blocking the event loop. So it
        must not wait for that loop. By default it does nothing.
        """


def _argv(command: Sequence[str] | str) -> Sequence[str]:
    return ["bash", "-c", command] if isinstance(command, str) else command


def _shown(command: Sequence[str] | str) -> str:
    return command_line(command)[:200]

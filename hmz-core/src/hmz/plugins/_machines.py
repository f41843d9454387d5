"""A machine: a way to start a process and move a file. Paths are absolute POSIX strings."""

from __future__ import annotations

import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from hmz.flows import Permission
from hmz.flows._roles import Resources

if TYPE_CHECKING:
    from anyio.abc import ByteReceiveStream, ByteSendStream

RUN_MARK = "HMZ_RUN_MARK"
"""A variable that `mark_process` sets to `PID-RANDOM`, with this process's id.

Whatever inherits that value is ended with the run, or the process. A plugin sets it to "" for a
helper that ends by itself, or that may start a daemon of the user's.
"""


def mark_process() -> None:
    """Say that this process exists only to do runs, so that what a flow starts is ended too."""
    os.environ[RUN_MARK] = f"{os.getpid()}-{os.urandom(8).hex()}"


@dataclass(frozen=True)
class Fence:
    """What a process and its descendants may touch. Processes are shared only if it is equal.

    Besides the permission's scopes and the paths named here, a machine opens the program's own
    installation and its `run_folder` for reading, and for writing the devices, a private `TMPDIR`
    that build caches point into, and the repository's git folder if the workdir is writable.
    """

    permission: Permission
    workdir: str
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    """Paths may start with `~/`. A missing writable one is made, as a folder."""

    def opening(self, *, readable: Iterable[str] = (), writable: Iterable[str] = ()) -> Fence:
        return replace(
            self, readable=(*self.readable, *readable), writable=(*self.writable, *writable)
        )


class Process(ABC):
    """A started program. It and its descendants end, at the latest, with their machine."""

    stdin: ByteSendStream
    stdout: ByteReceiveStream
    stderr: ByteReceiveStream

    @abstractmethod
    async def wait(self) -> int:
        """The exit status, or minus the signal. `EnvConnectionError` if the machine was lost."""

    @abstractmethod
    async def end(self, grace: float = 2.0) -> None:
        """SIGTERM it; once it exits or `grace` seconds pass, SIGKILL all that it ever started.

        That includes descendants in sessions of their own, and orphans. Returns when they are
        gone. It may be called twice, or after the exit, and does not raise.
        """


class Completed(NamedTuple):
    """How a command ended."""

    status: int
    stdout: bytes
    stderr: bytes


class Machine(ABC):
    """What an environment kind supplies. Every failure is an `EnvError`.

    After an `EnvConnectionError` its processes are dead, and the next use connects again.
    """

    home: str
    variables: Mapping[str, str]
    """The environment that a process started here inherits."""
    run_folder: str
    """A private folder for this run's helpers and skills, removed when the run ends."""
    can_fence: bool
    """If not, `start` ignores its fence; the engine has warned or refused by then."""
    available: bool = True

    @abstractmethod
    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        fence: Fence | None = None,
    ) -> Process:
        """Start a program, with `variables` laid over the machine's own (None unsets one).

        Variables may be secret: they never pass through a command line. Raises `EnvFileNotFound`
        for a missing program and `EnvUnavailable` for a missing `cwd`. If cancelled, nothing is
        left running.
        """

    @abstractmethod
    async def which(self, program: str) -> str | None:
        """Where `program` is on this machine's PATH."""

    @abstractmethod
    async def read(self, path: str) -> bytes: ...

    @abstractmethod
    async def write(self, path: str, data: bytes, *, executable: bool = False) -> None:
        """Replace a file atomically, keeping its mode and making its parents."""

    @abstractmethod
    async def make_folder(self, path: str) -> None:
        """Make a folder and its parents, unless it exists."""

    @abstractmethod
    async def resources(self) -> Resources: ...

    async def run(
        self,
        command: Sequence[str] | str,
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        input: bytes = b"",
        timeout: float = 0,
    ) -> Completed:
        """Run a program, or a bash script, to its end.

        After `timeout` seconds (`EnvCommandTimeout`), too much output (`EnvError`) or a
        cancellation, all that it started is ended. What a command that finished left in the
        background lives until the run ends.
        """
        from hmz.plugins._pipes import communicate

        argv = ["bash", "-c", command] if isinstance(command, str) else command
        shown = (command if isinstance(command, str) else shlex.join(command))[:200]
        process = await self.start(argv, cwd=cwd, variables=variables)
        return await communicate(process, input, timeout, shown)

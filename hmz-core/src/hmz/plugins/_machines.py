"""A machine: a way to start a process and move a file. Paths are absolute POSIX strings."""

import asyncio
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from hmz.flows import Permission
from hmz.flows._roles import Resources
from hmz.flows.errors import EnvCommandTimeout, EnvError
from hmz.plugins import limits
from hmz.plugins._tasks import finish

RUN_MARK = "HMZ_RUN_MARK"
"""A variable that a process which exists only for one run sets to `PID-RANDOM`, with its own id.

Whatever inherits that value is ended when the process ends. A plugin sets it to "" for a helper
that ends by itself, or that may start a daemon of the user's.
"""

STREAM_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)

# A command's background child may hold its pipes open for ever.
_DRAIN_SECONDS = 2.0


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

    def opening(self, *, readable: Iterable[str] = (), writable: Iterable[str] = ()) -> "Fence":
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
        argv = ["bash", "-c", command] if isinstance(command, str) else command
        process = await self.start(argv, cwd=cwd, variables=variables)
        shown = (command if isinstance(command, str) else shlex.join(command))[:200]
        try:
            with anyio.move_on_after(timeout or None):
                return await _collect(process, input, shown)
            raise EnvCommandTimeout(f"`{shown}` was ended after its timeout of {timeout:g}s")
        except BaseException:
            await finish(process.end(grace=0.5))
            raise


async def _collect(process: Process, input: bytes, shown: str) -> Completed:
    stdout, stderr = bytearray(), bytearray()

    async def feed() -> None:
        with suppress(*STREAM_GONE):
            if input:
                await process.stdin.send(input)
            await process.stdin.aclose()

    async def drain(stream: ByteReceiveStream, into: bytearray) -> None:
        with suppress(*STREAM_GONE):
            async for chunk in stream:
                into += chunk
                if len(stdout) + len(stderr) > limits.COMMAND_OUTPUT_BYTES:
                    raise EnvError(
                        f"`{shown}` was ended for printing more than "
                        f"{limits.COMMAND_OUTPUT_BYTES // limits.MIB} MiB: send it to a file"
                    )

    pipes = asyncio.gather(feed(), drain(process.stdout, stdout), drain(process.stderr, stderr))
    exited = asyncio.ensure_future(process.wait())
    waiters: list[asyncio.Future[Any]] = [pipes, exited]
    try:
        await asyncio.wait(waiters, return_when=asyncio.FIRST_COMPLETED)
        with anyio.move_on_after(_DRAIN_SECONDS):
            await pipes
        return Completed(await exited, bytes(stdout), bytes(stderr))
    finally:
        for waiter in waiters:
            waiter.cancel()
            waiter.add_done_callback(lambda done: done.cancelled() or done.exception())

"""A started program, and collecting its output."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, NamedTuple

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream

from hmz._utils.tasks import run_shielded
from hmz.flows.errors import EnvCommandTimeout, EnvError
from hmz.plugins import limits

STREAM_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)

# A command's background child may keep its pipes open forever.
_DRAIN_SECONDS = 2.0


class Process(ABC):
    """A started program. It and its descendants end, at the latest, when their machine closes."""

    stdin: ByteSendStream
    stdout: ByteReceiveStream
    stderr: ByteReceiveStream

    @abstractmethod
    async def wait(self) -> int:
        """Wait for the exit, and return its status, or the signal's number negated.

        Raises:
            EnvConnectionError: The connection to the machine was lost.
        """

    @abstractmethod
    async def end(self, grace: float = 2.0) -> None:
        """Send SIGTERM. Once it exits or `grace` seconds pass, SIGKILL everything that it started.

        That includes descendants in sessions of their own, and orphans. Returns when they are
        gone. It may be called twice, or after the exit, and does not raise.
        """


class Completed(NamedTuple):
    """The exit status and output of a finished command."""

    status: int
    stdout: bytes
    stderr: bytes


async def communicate(process: Process, input: bytes, timeout: float, shown: str) -> Completed:
    """Do for a started process, such as a fenced one, what `Machine.run` does for a command.

    `shown` names it in errors.
    """
    try:
        with anyio.move_on_after(timeout or None):
            return await _collect(process, input, shown)
        raise EnvCommandTimeout(f"`{shown}` was ended after its timeout of {timeout:g}s")
    except BaseException:
        await run_shielded(process.end(grace=0.5))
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

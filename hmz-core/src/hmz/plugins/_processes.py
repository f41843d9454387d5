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
_DRAIN_WAITS, _DRAIN_WAIT_SECONDS = 20, 0.1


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


class _Capture:
    """One stream of a command: all of it up to the limit, and past that only its end."""

    def __init__(self) -> None:
        self.size = 0
        self._kept = bytearray()

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._kept += chunk
        if self.size > limits.COMMAND_OUTPUT_BYTES:
            del self._kept[: -limits.COMMAND_TAIL_BYTES]

    def __bytes__(self) -> bytes:
        if len(self._kept) == self.size:
            return bytes(self._kept)
        # Start at a line if there is one: a secret cut in half would not be redacted.
        tail = self._kept.partition(b"\n")[2] or self._kept
        return b"[hmz: the first %d bytes were cut]\n" % (self.size - len(tail)) + tail


async def communicate(
    process: Process, input: bytes, timeout: float, shown: str, *, keep_tail: bool = False
) -> Completed:
    """Send `input` to a started process, wait for its exit, and return its output.

    After an error or a cancellation, the process and everything that it started are ended.

    Args:
        process: The process, which may be fenced.
        input: What to write to its stdin, which is then closed.
        timeout: Seconds to wait. Zero means no limit.
        shown: Its name in errors.
        keep_tail: Keep the end of output that is over the limit, instead of raising.

    Raises:
        EnvCommandTimeout: It ran for `timeout` seconds.
        EnvError: It printed more than `limits.COMMAND_OUTPUT_BYTES`.
    """
    try:
        with anyio.move_on_after(timeout or None):
            return await _collect(process, input, shown, keep_tail)
        raise EnvCommandTimeout(f"`{shown}` was ended after its timeout of {timeout:g}s")
    except BaseException:
        await run_shielded(process.end(grace=0.5))
        raise


async def _collect(process: Process, input: bytes, shown: str, keep_tail: bool) -> Completed:
    stdout, stderr = _Capture(), _Capture()

    async def feed() -> None:
        with suppress(*STREAM_GONE):
            if input:
                await process.stdin.send(input)
            await process.stdin.aclose()

    async def drain(stream: ByteReceiveStream, into: _Capture) -> None:
        with suppress(*STREAM_GONE):
            async for chunk in stream:
                into.add(chunk)
                if not keep_tail and stdout.size + stderr.size > limits.COMMAND_OUTPUT_BYTES:
                    raise EnvError(
                        f"`{shown}` was ended for printing more than "
                        f"{limits.COMMAND_OUTPUT_BYTES // limits.MIB} MiB: send it to a file"
                    )

    pipes = asyncio.gather(feed(), drain(process.stdout, stdout), drain(process.stderr, stderr))
    exited = asyncio.ensure_future(process.wait())
    waiters: list[asyncio.Future[Any]] = [pipes, exited]
    try:
        await asyncio.wait(waiters, return_when=asyncio.FIRST_COMPLETED)
        # Wait in steps: one timeout could pass while a flow blocks the loop, and lose output.
        for _ in range(_DRAIN_WAITS):
            if not pipes.done():
                await asyncio.wait([pipes], timeout=_DRAIN_WAIT_SECONDS)
        if pipes.done():
            pipes.result()
        return Completed(await exited, bytes(stdout), bytes(stderr))
    finally:
        for waiter in waiters:
            waiter.cancel()
            waiter.add_done_callback(lambda done: done.cancelled() or done.exception())

"""Feeding a command, and collecting what it prints."""

import asyncio
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream

from hmz._utils.tasks import run_shielded
from hmz.flows.errors import EnvCommandTimeout, EnvError
from hmz.plugins import limits
from hmz.plugins._machines import Completed, Process

STREAM_GONE = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)

# A command's background child may hold its pipes open for ever.
_DRAIN_SECONDS = 2.0


async def communicate(process: Process, input: bytes, timeout: float, shown: str) -> Completed:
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

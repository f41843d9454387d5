"""The `fake` CLI's tools. Each runs as a process, even Read, so that the fence applies to it."""

import asyncio
from contextlib import suppress

import anyio

from hmz.plugins import Json, Machine, Process, SessionSetup, limits, run_shielded

# A command's background child may hold its pipe open forever.
_DRAIN_SECONDS = 1.0
_STREAM_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)
_WRITE = 'mkdir -p -- "$(dirname -- "$1")" && cat > "$1"'
_TOOLS = (
    "Bash(command), Read(file_path), Write(file_path, content) "
    "and Edit(file_path, old_string, new_string)"
)


class ToolFailed(Exception):
    """A tool call failed. The message is reported as the tool's output."""


class ToolRunner:
    def __init__(self, setup: SessionSetup, machine: Machine) -> None:
        self._setup = setup
        self._machine = machine

    async def run(self, tool: str, input: Json) -> str:
        match tool, input:
            case "Bash", {"command": str(command)}:
                output = await self._shell(command)
            case "Read", {"file_path": str(path)}:
                output = await self._read(path)
            case "Write", {"file_path": str(path), "content": str(content)}:
                output = await self._shell(_WRITE, path, stdin=content.encode())
            case "Edit", {"file_path": str(path), "old_string": str(old), "new_string": str(new)}:
                before = await self._read(path)
                if (found := before.count(old.encode())) != 1:
                    raise ToolFailed(f"old_string must occur in {path} once, not {found} times")
                after = before.replace(old.encode(), new.encode())
                output = await self._shell(_WRITE, path, stdin=after)
            case _:
                raise ToolFailed(f"unknown tool or arguments for {tool}: the tools are {_TOOLS}")
        return output.decode(errors="replace")

    async def _read(self, path: str) -> bytes:
        return await self._shell('cat -- "$1"', path)

    async def _shell(self, script: str, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run a script to its end, and then end whatever it left in the background."""
        argv = ["bash", "-c", f"exec 2>&1\n{script}", "bash", *arguments]
        process = await self._setup.launch(self._machine, argv)
        output = bytearray()
        pipes = asyncio.ensure_future(_communicate(process, stdin, output))
        try:
            status = await process.wait()
            await asyncio.wait([pipes], timeout=_DRAIN_SECONDS)
        finally:
            pipes.cancel()
            await run_shielded(process.end(grace=0.5))
        if len(output) > limits.COMMAND_OUTPUT_BYTES:
            raise ToolFailed(
                f"the command printed more than {limits.COMMAND_OUTPUT_BYTES // limits.MIB} MiB"
            )
        if status:
            raise ToolFailed(f"{output.decode(errors='replace')}exit status {status}")
        return bytes(output)


async def _communicate(process: Process, stdin: bytes, output: bytearray) -> None:
    with suppress(*_STREAM_CLOSED):
        if stdin:
            await process.stdin.send(stdin)
        await process.stdin.aclose()
    with suppress(*_STREAM_CLOSED):
        async for chunk in process.stdout:
            output += chunk
            if len(output) > limits.COMMAND_OUTPUT_BYTES:
                await process.end(grace=0)
                return

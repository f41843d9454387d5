"""Serving a session's tools and programs to its machine, through a forwarded socket."""

import hmac
import json
import logging
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import resources
from typing import Any, Protocol

import anyio
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream
from pydantic import BaseModel, ValidationError

from hmz._utils.tasks import first_finished
from hmz.engine._tool_runner import completed
from hmz.flows import Cli, McpServer, PermissionKind, Tool
from hmz.plugins import (
    TOOL_SERVER,
    Completed,
    Forward,
    Machine,
    Services,
    SessionSetup,
    ToolResult,
    limits,
    serve_mcp,
    suppress_and_log,
)
from hmz.plugins._driver_kit.tool_client import KEY_VARIABLE
from hmz.plugins._processes import STREAM_GONE

logger = logging.getLogger("hmz.engine")

NO_TURN = "This works only while the agent is taking a turn."
_WRONG_KEY = f"This program is another session's, or ${KEY_VARIABLE} is not set."
_MAX_FREE = 16
_CLIENT_GONE = (anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.EndOfStream, *STREAM_GONE)


class ToolCaller(Protocol):
    """The turn that calls are made in."""

    async def call_tool(self, name: str, input: Mapping[str, Any]) -> ToolResult: ...
    async def run_cli(self, argv: Sequence[str]) -> Completed: ...


class _Greeting(BaseModel, defer_build=True):
    key: str
    argv: list[str]


class Toolbox:
    """One socket and its programs. One conversation holds it at a time, so each call has a turn.

    Any process of the user's can connect, so a client must show a key that is only in the
    environment of that conversation's CLI.
    """

    _forward: Forward

    def __init__(self, setup: SessionSetup, machine: Machine, services: Services) -> None:
        self.holder: Callable[[], ToolCaller | None] | None = None
        """Returns the turn of the conversation that holds it. None while it is free."""
        self.has_lost_client = False
        """Whether the CLI's last MCP connection has closed, so that it has no tools now."""
        self._tools: tuple[Tool, ...] = setup.tools
        self._clis: tuple[Cli, ...] = setup.clis
        self._machine = machine
        self._services = services
        self._key = os.urandom(16).hex()
        self._folder = f"{machine.run_folder}/tools-{os.urandom(4).hex()}"
        self._mcp_clients = 0

    @property
    def is_open(self) -> bool:
        return self._forward.is_open

    def serves(self, setup: SessionSetup, machine: Machine) -> bool:
        return (self._tools, self._clis, self._machine) == (setup.tools, setup.clis, machine)

    async def open(self) -> None:
        machine = self._machine
        self._forward = await machine.forward(self._accept)
        client = resources.files("hmz.plugins._driver_kit").joinpath("tool_client.py")
        await machine.write(f"{self._folder}/client.py", client.read_bytes())
        for cli in self._clis:
            script = f'#!/bin/sh\nexec {shlex.join([*self._command, cli.name])} "$@"\n'
            await machine.write(f"{self._folder}/bin/{cli.name}", script.encode(), executable=True)

    async def aclose(self) -> None:
        await self._forward.aclose()

    def added_to(self, setup: SessionSetup) -> SessionSetup:
        """Return `setup` with an MCP server for its tools, and its programs on PATH."""
        key = {KEY_VARIABLE: self._key}
        if self._tools:
            server = McpServer(command=self._command, variables=key)
            setup = replace(setup, mcp_servers={**setup.mcp_servers, TOOL_SERVER: server})
        if self._clis:
            path = {**self._machine.variables, **setup.variables}.get("PATH", os.defpath)
            listed = [f"- {cli.name}: {cli.about}" for cli in self._clis]
            note = "\n".join(["These programs are on your PATH, and answer --help:", *listed])
            setup = replace(
                setup,
                variables={**setup.variables, **key, "PATH": f"{self._folder}/bin:{path}"},
                instructions="\n\n".join(filter(None, (setup.instructions, note))),
            )
        if setup.fence.permission.system is PermissionKind.NONE:
            setup = replace(setup, fence=setup.fence.opening(readable=self._forward.python_files))
        return setup

    @property
    def _command(self) -> list[str]:
        python = [self._forward.python, "-I", "-S", "-X", "utf8"]
        return [*python, f"{self._folder}/client.py", self._forward.path]

    @property
    def _turn(self) -> ToolCaller | None:
        return self.holder() if self.holder else None

    def _accept(self, stream: ByteStream) -> None:
        self._services.spawn(self._serve(stream))

    async def _serve(self, stream: ByteStream) -> None:
        incoming = BufferedByteReceiveStream(stream)
        async with stream:
            with suppress_and_log(logger, "serving a tool client", ValidationError, *_CLIENT_GONE):
                line = await incoming.receive_until(b"\n", limits.TASK_BYTES)
                greeting = _Greeting.model_validate_json(line)
                if not hmac.compare_digest(greeting.key.encode(), self._key.encode()):
                    await _send_result(stream, completed(1, _WRONG_KEY))
                elif greeting.argv:
                    # A program that is killed closes its socket, which cancels its command.
                    await first_finished(self._run_cli(stream, greeting.argv), incoming.receive())
                else:
                    await self._serve_mcp(incoming, stream)

    async def _run_cli(self, stream: ByteStream, argv: list[str]) -> None:
        turn = self._turn
        await _send_result(stream, await turn.run_cli(argv) if turn else completed(1, NO_TURN))

    async def _serve_mcp(self, incoming: BufferedByteReceiveStream, stream: ByteStream) -> None:
        async def call(name: str, input: Mapping[str, Any]) -> ToolResult:
            turn = self._turn
            return await turn.call_tool(name, input) if turn else ToolResult(NO_TURN, failed=True)

        self._mcp_clients += 1
        self.has_lost_client = False
        try:
            await serve_mcp(incoming, stream, self._tools, call)
        finally:
            self._mcp_clients -= 1
            self.has_lost_client = not self._mcp_clients


class Toolboxes:
    """A run's toolboxes. Reusing one keeps a setup equal, so a CLI's server can be reused too."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._free: list[Toolbox] = []

    async def take(
        self, setup: SessionSetup, machine: Machine, holder: Callable[[], ToolCaller | None]
    ) -> Toolbox:
        self._free = [one for one in self._free if one.is_open]
        if toolbox := next((one for one in self._free if one.serves(setup, machine)), None):
            self._free.remove(toolbox)
        else:
            toolbox = Toolbox(setup, machine, self._services)
            await toolbox.open()
        toolbox.holder, toolbox.has_lost_client = holder, False
        return toolbox

    async def give_back(self, toolbox: Toolbox) -> None:
        toolbox.holder = None
        self._free.insert(0, toolbox)
        if len(self._free) > _MAX_FREE:
            await self._free.pop().aclose()


async def _send_result(stream: ByteStream, done: Completed) -> None:
    line = json.dumps([done.status, done.stdout.decode(), done.stderr.decode()])
    await stream.send(f"{line}\n".encode())

"""One dsh process: its SDK's methods, and the commands of hmz's plugin inside it."""

import asyncio
import itertools
from typing import TYPE_CHECKING, Any

from hmz.flows import McpServer
from hmz.flows.errors import HarnessKilled, HarnessMissing, ModelUnavailable
from hmz.plugins import (
    TURN_STOPPED,
    Json,
    JsonRpc,
    Process,
    RpcError,
    Services,
    SessionSetup,
    Waiter,
    failure_for_mcp_server,
    failure_to_start,
    limits,
    one_line,
)
from hmz_driver_dsh._launch import PROVIDER, chosen_model

if TYPE_CHECKING:
    from hmz_driver_dsh._turn import Turn


class Cli:
    def __init__(self, process: Process, services: Services) -> None:
        self.turn: Turn | None = None
        self.route: Json = {"provider": PROVIDER, "model": "deepseek-flash"}
        self.waiter = Waiter(lambda: self.rpc.lines.failure)
        self._process = process
        self._has_bridge = False
        self._ids = itertools.count(-1, -1)  # `JsonRpc` counts upwards.
        self.rpc: JsonRpc = JsonRpc(
            process,
            services,
            name="dsh",
            on_notification=self._receive,
            on_request=self._answer,
            on_end=lambda _: self.waiter.wake(),
        )

    async def start(self, setup: SessionSetup) -> None:
        """Wait until dsh is ready, with the role's model, instructions and MCP servers."""
        try:
            # This waits for every plugin, so the user's default model is known only after it.
            await self.rpc.call("initialize", {"cwd": setup.workdir, **self.route})
        except HarnessKilled as ending:
            raise await failure_to_start(self._process, ending) from None
        if not self._has_bridge:
            raise HarnessMissing(
                f"dsh did not load hmz's plugin: {one_line(self.rpc.lines.stderr)}"
            )
        self.route = chosen_model(setup) or await self.command("defaultModel")
        effort = {"reasoningEffort": setup.effort} if setup.effort else {}
        try:
            await self.rpc.call("initialize", {"cwd": setup.workdir, **self.route, **effort})
        except RpcError as error:
            raise ModelUnavailable(f"dsh: {one_line(error)}") from None
        if setup.instructions:
            await self.command("instruct", text=setup.instructions)
        for name, server in setup.mcp_servers.items():
            try:
                async with asyncio.timeout(limits.MCP_START_SECONDS):
                    await self.command("connect", server=_server(name, server))
            except (RpcError, TimeoutError) as error:
                raise failure_for_mcp_server("dsh", name, str(error) or "timed out") from None

    async def command(self, command: str, **fields: object) -> Any:
        """Run one of the commands in bridge.mjs, and return its result."""
        params = {"command": command, "replyTo": (id := next(self._ids)), **fields}
        message = {"jsonrpc": "2.0", "method": "hmz/call", "params": params}
        reply = await self.rpc.lines.request(id, message)
        if "error" in reply:
            raise RpcError(f"dsh: {one_line(reply['error']['message'])}")
        return reply["result"]

    def _receive(self, method: str, params: Json) -> None:
        self._has_bridge |= method == "hmz/loaded"
        if self.turn:
            self.turn.receive(method, params)
        self.waiter.wake()

    async def _answer(self, method: str, params: Json) -> str | None:
        if method not in ("hmz/tool", "hmz/request"):
            raise RpcError(f"hmz does not serve {method}", code=RpcError.METHOD_NOT_FOUND)
        return await self.turn.decide(method, params) if self.turn else TURN_STOPPED


def _server(name: str, server: McpServer) -> Json:
    timeout = limits.MCP_CALL_SECONDS * 1000
    common: Json = {"serverName": name, "toolCallTimeoutMs": timeout, "failOnStartupError": True}
    if server.url:
        headers = dict(server.headers)
        return common | {"transport": "streamable-http", "url": server.url, "headers": headers}
    command, *args = server.command
    variables = dict(server.variables)
    return common | {"transport": "stdio", "command": command, "args": args, "env": variables}

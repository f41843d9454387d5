"""The `fake` CLI's MCP client. It speaks to servers on stdio only."""

from typing import Any

from hmz.flows import HarnessError, McpServer
from hmz.plugins import (
    Json,
    JsonRpc,
    Machine,
    RpcError,
    Services,
    SessionSetup,
    failure_for_mcp_server,
)
from hmz_driver_fake._scripted._tools import ToolFailed

_GREETING = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "fake", "version": "1"},
}


class McpClients:
    """The connections of one conversation."""

    def __init__(self, setup: SessionSetup, machine: Machine, services: Services) -> None:
        self.tools: dict[str, tuple[str, Json]] = {}
        """Each tool's server and description, by the name `mcp__SERVER__TOOL`."""
        self._setup = setup
        self._machine = machine
        self._services = services
        self._servers: dict[str, JsonRpc] = {}

    async def connect(self) -> None:
        """Start the servers that are not running."""
        for name, server in self._setup.mcp_servers.items():
            if name not in self._servers or self._servers[name].lines.failure:
                if server.url:
                    raise failure_for_mcp_server("fake", name, "it makes no HTTP requests")
                try:
                    await self._start(name, server)
                except HarnessError as error:
                    raise failure_for_mcp_server("fake", name, error) from None

    async def call(self, tool: str, input: Json) -> str:
        server, description = self.tools[tool]
        params = {"name": description["name"], "arguments": input}
        try:
            result = await self._servers[server].call("tools/call", params)
        except HarnessError as error:
            raise ToolFailed(str(error)) from None
        text = "\n".join(part.get("text", "") for part in result["content"])
        if result.get("isError"):
            raise ToolFailed(text)
        return text

    async def aclose(self) -> None:
        for rpc in self._servers.values():
            await rpc.aclose()

    async def _start(self, name: str, server: McpServer) -> None:
        process = await self._setup.launch(
            self._machine, server.command, variables=server.variables
        )
        rpc = self._servers[name] = JsonRpc(
            process,
            self._services,
            name=name,
            on_notification=lambda method, params: None,
            on_request=_refuse,
            on_end=lambda failure: None,
        )
        await rpc.call("initialize", _GREETING)
        rpc.notify("notifications/initialized", {})
        for tool in (await rpc.call("tools/list", {}))["tools"]:
            self.tools[f"mcp__{name}__{tool['name']}"] = name, tool


async def _refuse(method: str, params: Json) -> Any:
    raise RpcError(f"fake does not serve {method}", code=RpcError.METHOD_NOT_FOUND)

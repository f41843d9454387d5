"""A role's MCP servers. Kimi starts them once for a server, which only that role then uses."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from hmz.flows import McpServer
from hmz.plugins import Json, failure_for_mcp_server, limits

_POLL_SECONDS = 0.1


def mcp_configs(servers: Mapping[str, McpServer]) -> Json:
    """Return the entries for `mcp.json`."""
    return {name: _config_of(server) for name, server in servers.items()}


class RequiredServers:
    """Follows the role's MCP servers in one Kimi server.

    No one source is enough. Kimi sends their status only to sessions that have subscribed by then,
    and lists it only if the user's newest session is in this server. A session's tools are always
    listed, but do not say why a server has none.
    """

    def __init__(self, names: Collection[str], get: Callable[[str], Awaitable[Any]]) -> None:
        self.are_broken = False
        """Whether one has failed, so that the Kimi server must be replaced."""
        self._names = names
        self._get = get
        self._connected: set[str] = set()
        self._failures: dict[str, str] = {}
        self._with_tools: set[str] | None = None

    def note(self, name: str, status: str, error: str | None) -> None:
        if status == "connected":
            self._connected.add(name)
        elif name in self._names and status not in ("pending", "connecting"):
            self._failures[name], self.are_broken = error or status, True

    async def have_been_lost(self, session: str) -> bool:
        """Return True if they all connected once, and no longer are."""
        if self._with_tools and not self._with_tools <= await self._having_tools(session):
            self.are_broken = True
        return self._with_tools is not None and self.are_broken

    async def wait(self, session: str) -> None:
        """Return once they have all connected, or raise."""
        deadline = time.monotonic() + limits.MCP_START_SECONDS
        while self._names and self._with_tools is None:
            for one in (await self._get("/mcp/servers"))["servers"]:
                self.note(one["name"], one["status"], one.get("last_error"))
            connected, with_tools = set(self._connected), await self._having_tools(session)
            pending = [name for name in self._names if name not in connected | with_tools]
            if pending and time.monotonic() > deadline:
                self.note(pending[0], "it did not start", None)
            for name, reason in self._failures.items():
                raise failure_for_mcp_server("kimi", name, reason)
            if pending:
                await asyncio.sleep(_POLL_SECONDS)
            else:
                self._with_tools = with_tools

    async def _having_tools(self, session: str) -> set[str]:
        tools = [one["name"] for one in (await self._get(f"/tools?session_id={session}"))["tools"]]
        return {name for name in self._names for one in tools if one.startswith(f"mcp__{name}__")}


def _config_of(server: McpServer) -> Json:
    timeouts = {
        "startupTimeoutMs": limits.MCP_START_SECONDS * 1000,
        "toolTimeoutMs": limits.MCP_CALL_SECONDS * 1000,
    }
    if server.url:
        return {"transport": "http", "url": server.url, "headers": dict(server.headers), **timeouts}
    command, *args = server.command
    variables = dict(server.variables)
    return {"transport": "stdio", "command": command, "args": args, "env": variables, **timeouts}

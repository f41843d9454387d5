"""A role's MCP servers. Kimi starts them once for a server, which only that role then uses."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from hmz.flows import McpServer
from hmz.plugins import Json, failure_for_mcp_server, limits

_POLL_SECONDS = 0.05


def mcp_configs(servers: Mapping[str, McpServer]) -> Json:
    """Return the entries for `mcp.json`."""
    return {name: _config_of(server) for name, server in servers.items()}


async def wait_for_servers(get: Callable[[str], Awaitable[Any]], names: Collection[str]) -> None:
    """Return once all these servers are connected, or raise. Kimi times out one that hangs."""
    while names:
        listed = {one["name"]: one for one in (await get("/mcp/servers"))["servers"]}
        states = {name: listed.get(name, {}).get("status", "not listed") for name in names}
        for name, status in states.items():
            if status not in ("connected", "connecting"):
                reason = listed.get(name, {}).get("last_error") or status
                raise failure_for_mcp_server("kimi", name, reason)
        if "connecting" not in states.values():
            return
        await asyncio.sleep(_POLL_SECONDS)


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

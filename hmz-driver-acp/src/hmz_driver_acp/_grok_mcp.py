"""A session's MCP servers in Grok Build, whose model calls their tools through `use_tool`."""

import asyncio
import json

from hmz.flows import McpServer
from hmz.flows.errors import HarnessError
from hmz.plugins import (
    Json,
    Machine,
    Services,
    SessionSetup,
    failure_for_mcp_server,
    limits,
    run_shielded,
)
from hmz_driver_acp._profile import OpenSession
from hmz_driver_acp._rpc_client import rpc_client

_POLL_SECONDS = 0.1
_INITIALIZE_PARAMS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "hmz", "version": "1"},
}
_INTRODUCTION = "Call these tools with `use_tool`. Their schemas are here, so need no search:"


async def describe_tools(setup: SessionSetup, machine: Machine, services: Services) -> str:
    """Return rules that hold the schemas of the tools of the session's stdio servers.

    Grok shows a schema only to a model that searches for it, so hmz briefly starts a second copy
    of each server and lists its tools.
    """
    lines = []
    for name, server in setup.mcp_servers.items():
        if server.url:
            continue
        try:
            async with asyncio.timeout(limits.MCP_START_SECONDS):
                tools = await _list_tools(name, server, setup, machine, services)
        except (HarnessError, TimeoutError) as error:
            raise failure_for_mcp_server("grok", name, str(error) or "it did not answer") from None
        for one in tools:
            described = {
                "tool_name": f"{name}__{one.get('name')}",
                "description": one.get("description", ""),
                "tool_input": one.get("inputSchema", {}),
            }
            lines.append(json.dumps(described, ensure_ascii=False))
    return "\n".join([_INTRODUCTION, *lines]) if lines else ""


async def require_servers(session: OpenSession) -> None:
    """Return once the session's own MCP servers are connected, or raise. Grok would not wait."""
    while session.setup.mcp_servers and not await _are_ready(session):
        await asyncio.sleep(_POLL_SECONDS)


async def _are_ready(session: OpenSession) -> bool:
    listed = (await session.rpc.call("_x.ai/mcp/list", {"sessionId": session.id}))["result"]
    states = {one["name"]: (one.get("session") or {}).get("status") for one in listed["servers"]}
    missing = [name for name in session.setup.mcp_servers if states.get(name) != "ready"]
    for name in missing:
        if listed.get("sessionMcpResolved", True) and states.get(name) != "initializing":
            raise failure_for_mcp_server("grok", name)
    return not missing


async def _list_tools(
    name: str, server: McpServer, setup: SessionSetup, machine: Machine, services: Services
) -> list[Json]:
    process = await setup.launch(machine, server.command, variables=server.variables)
    rpc = rpc_client(process, services, name)
    try:
        reply = await rpc.call("initialize", _INITIALIZE_PARAMS)
        if "tools" not in reply.get("capabilities", {}):
            return []
        rpc.notify("notifications/initialized", {})
        tools: list[Json] = []
        params: Json = {}
        while True:
            page = await rpc.call("tools/list", params)
            tools += page.get("tools", ())
            if not page.get("nextCursor"):
                return tools
            params = {"cursor": page["nextCursor"]}
    finally:
        await run_shielded(rpc.aclose())

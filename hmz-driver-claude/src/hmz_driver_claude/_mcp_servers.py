"""A session's own MCP servers. They are sent on stdin, which keeps their secrets out of `ps`."""

from collections.abc import Mapping

from hmz.flows import McpServer
from hmz.plugins import Json, failure_for_mcp_server, limits
from hmz_driver_claude._cli import Cli


async def connect_servers(cli: Cli, servers: Mapping[str, McpServer]) -> None:
    """Start the servers in a new process, and return once each has connected or failed."""
    configs = {name: _config_of(server) for name, server in servers.items()}
    reply = await cli.request({"subtype": "mcp_set_servers", "servers": configs})
    if reply.get("subtype") == "error":
        raise failure_for_mcp_server("claude", next(iter(servers)), reply.get("error"))
    for name, reason in reply["response"].get("errors", {}).items():
        raise failure_for_mcp_server("claude", name, reason)


async def check_servers(cli: Cli, servers: Mapping[str, McpServer]) -> None:
    """Raise unless every one of `servers` is connected."""
    reply = await cli.request({"subtype": "mcp_status"})
    listed = {one["name"]: one for one in reply.get("response", {}).get("mcpServers", ())}
    for name in servers:
        if (one := listed.get(name, {})).get("status") != "connected":
            raise failure_for_mcp_server("claude", name, one.get("error") or one.get("status"))


def _config_of(server: McpServer) -> Json:
    # Without `alwaysLoad` the model gets only the tools' names, and must search for their schemas.
    common = {"alwaysLoad": True, "timeout": limits.MCP_CALL_SECONDS * 1000}
    if server.url:
        return {"type": "http", "url": server.url, "headers": dict(server.headers), **common}
    command, *args = server.command
    variables = dict(server.variables)
    return {"type": "stdio", "command": command, "args": args, "env": variables, **common}

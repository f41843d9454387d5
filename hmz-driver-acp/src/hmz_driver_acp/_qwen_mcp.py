"""A session's MCP servers in Qwen Code."""

import asyncio
from collections.abc import Mapping

from hmz.flows import McpServer
from hmz.plugins import Json, failure_for_mcp_server, limits
from hmz_driver_acp._profile import OpenSession

_POLL_SECONDS = 0.1


def mcp_settings(servers: Mapping[str, McpServer]) -> tuple[Json, dict[str, str]]:
    """Return the `mcpServers` setting, and the variables that it refers to.

    ACP has no field for the time limits or for `alwaysLoadTools`. The settings are a file that
    other roles can read, and in which Qwen expands `$NAME`, so every string is in a variable.
    """
    variables: dict[str, str] = {}

    def refer_to(text: str) -> str:
        if not text:
            return text
        name = f"HMZ_MCP_{len(variables)}"
        variables[name] = text
        return f"${{{name}}}"

    settings: Json = {}
    for name, server in servers.items():
        secrets = {
            key: refer_to(one) for key, one in {**server.variables, **server.headers}.items()
        }
        config: Json
        if server.url:
            config = {"httpUrl": refer_to(server.url), "headers": secrets}
        else:
            command, *args = map(refer_to, server.command)
            config = {"command": command, "args": args, "env": secrets}
        settings[name] = config | {
            "alwaysLoadTools": True,
            "timeout": limits.MCP_CALL_SECONDS * 1000,
            "discoveryTimeoutMs": limits.MCP_START_SECONDS * 1000,
        }
    return settings, variables


async def require_servers(session: OpenSession) -> None:
    """Return once the session's own MCP servers are connected, or raise. Qwen would not wait."""
    while session.setup.mcp_servers and not await _are_connected(session):
        await asyncio.sleep(_POLL_SECONDS)


async def _are_connected(session: OpenSession) -> bool:
    reply = await session.rpc.call("qwen/status/session/resources", {"sessionId": session.id})
    if reply["mcp"].get("discoveryState") == "in_progress":
        return False
    states = {one["name"]: one.get("mcpStatus") for one in reply["mcp"]["servers"]}
    for name in session.setup.mcp_servers:
        if states.get(name) != "connected":
            raise failure_for_mcp_server("qwen", name)
    return True

"""Reading and checking a role's `_tools`, `_clis`, `_mcp_servers` and `_instructions`."""

from collections.abc import Mapping

from hmz.flows._agents import Agent
from hmz.flows._function_tools import tool_of
from hmz.flows._tools import TOOL_SERVER, Cli, McpServer, Tool, check_tool_name, check_unique
from hmz.flows.errors import FlowDefinitionError


def read_tools(role_type: type[Agent]) -> tuple[Tool, ...]:
    if not isinstance(role_type._tools, list | tuple):
        raise FlowDefinitionError("_tools must be a tuple of Tool or of functions")
    tools = tuple(one if isinstance(one, Tool) else tool_of(one) for one in role_type._tools)
    check_unique([one.name for one in tools], "_tools has two tools")
    for one in tools:
        _ = one.input_schema
    return tools


def read_clis(role_type: type[Agent]) -> tuple[Cli, ...]:
    clis = role_type._clis
    if not isinstance(clis, list | tuple) or not all(isinstance(one, Cli) for one in clis):
        raise FlowDefinitionError("_clis must be a tuple of Cli")
    check_unique([one.name for one in clis], "_clis has two programs")
    for command in (command for one in clis for command in one.commands):
        _ = command.input_schema
    return tuple(clis)


def read_mcp_servers(role_type: type[Agent]) -> dict[str, McpServer]:
    servers = role_type._mcp_servers
    if not isinstance(servers, Mapping) or not all(
        isinstance(one, McpServer) for one in servers.values()
    ):
        raise FlowDefinitionError("_mcp_servers must be a dict of McpServer, by name")
    for name in servers:
        check_tool_name(name, "an MCP server")
    if TOOL_SERVER in servers:
        raise FlowDefinitionError(f"the MCP server {TOOL_SERVER!r} is hmz's own: use another name")
    return dict(servers)


def read_instructions(role_type: type[Agent]) -> str:
    if not isinstance(role_type._instructions, str):
        raise FlowDefinitionError("_instructions must be text")
    return role_type._instructions.strip()

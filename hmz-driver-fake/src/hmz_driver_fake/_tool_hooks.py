"""Call the flow's hooks for a tool, in the order that a real CLI does."""

from collections.abc import Mapping
from typing import Any

from hmz.flows import PermissionRequestHookAgentMixin
from hmz.plugins import DriverSpec, TurnListener


async def run_tool_hooks(
    tool: str, input: Mapping[str, Any], listener: TurnListener, cli: DriverSpec
) -> str | None:
    """Return the reason why the hooks refuse the tool on this CLI, or None if it may run."""
    refusal = await listener.before_tool(tool, input)
    if refusal is not None and cli.blocks_tools:
        return refusal
    if PermissionRequestHookAgentMixin in cli.mixins:
        return await listener.permission(tool, input)
    return None

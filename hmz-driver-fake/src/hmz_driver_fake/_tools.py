"""The order in which a CLI puts a tool to the flow's hooks."""

from collections.abc import Mapping
from typing import Any

from hmz.flows import PermissionRequestHookAgentMixin
from hmz.plugins import DriverSpec, TurnListener


async def refusal_of(
    tool: str, input: Mapping[str, Any], listener: TurnListener, cli: DriverSpec
) -> str | None:
    """Why this CLI would not run the tool; None if it would."""
    refusal = await listener.before_tool(tool, input)
    if refusal is not None and cli.blocks_tools:
        return refusal
    if PermissionRequestHookAgentMixin in cli.mixins:
        return await listener.permission(tool, input)
    return None

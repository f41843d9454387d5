"""Refusing an agent whose CLI could not enforce the deny rules or an inherited hook."""

from collections.abc import Collection

from hmz.engine._agent_spec import AgentSpec
from hmz.flows import CapabilityMissing, HookKind, PermissionRequestHookAgentMixin


def unenforceable_rules(
    deny: Collection[str], role: str, agent: AgentSpec
) -> CapabilityMissing | None:
    """Return the error for an agent that could run a denied command, or None."""
    if deny and not agent.driver.blocks_tools:
        return _cannot_block("the deny rules", role, agent)
    return None


def unenforceable_hook(kind: HookKind, role: str, agent: AgentSpec) -> CapabilityMissing | None:
    """Return the error for an agent that would not wait for this inherited hook, or None."""
    waits = {
        HookKind.PRE_TOOL_USE: agent.driver.blocks_tools,
        HookKind.PERMISSION_REQUEST: PermissionRequestHookAgentMixin in agent.driver.mixins,
    }
    return None if waits.get(kind, True) else _cannot_block(f"its on_{kind} hook", role, agent)


def _cannot_block(guard: str, role: str, agent: AgentSpec) -> CapabilityMissing:
    return CapabilityMissing(
        f"{agent.driver.name} cannot block tools, so {guard} would not hold for {role!r}: "
        "choose a CLI that can, from `hmz drivers`"
    )

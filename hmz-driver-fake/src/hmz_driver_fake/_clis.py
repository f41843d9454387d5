"""The mixins of each CLI that a fake can imitate, whether or not its driver is installed."""

from hmz.flows import (
    AskUserHookAgentMixin,
    GoalCommandAgentMixin,
    ImagesAgentMixin,
    LoopCommandAgentMixin,
    PermissionRequestHookAgentMixin,
    SteeringAgentMixin,
    SubagentStartHookAgentMixin,
    SubagentStopHookAgentMixin,
    ToolsAgentMixin,
)

_GOAL: frozenset[type] = frozenset({GoalCommandAgentMixin})
_LOOP: frozenset[type] = frozenset({LoopCommandAgentMixin})
_STEER: frozenset[type] = frozenset({SteeringAgentMixin})
_PERMISSION: frozenset[type] = frozenset({PermissionRequestHookAgentMixin})
_SUBAGENTS: frozenset[type] = frozenset({SubagentStartHookAgentMixin, SubagentStopHookAgentMixin})
_ASK: frozenset[type] = frozenset({AskUserHookAgentMixin})
_TOOLS_AND_IMAGES: frozenset[type] = frozenset({ToolsAgentMixin, ImagesAgentMixin})

AGENT_MIXINS = _GOAL | _LOOP | _STEER | _PERMISSION | _SUBAGENTS | _ASK | _TOOLS_AND_IMAGES

CLI_MIXINS: dict[str, frozenset[type]] = {
    "claude": AGENT_MIXINS,
    "codex": _GOAL | _STEER | _PERMISSION | _SUBAGENTS | _ASK | _TOOLS_AND_IMAGES,
    "kimi": _GOAL | _STEER | _PERMISSION | _ASK | _TOOLS_AND_IMAGES,
    "opencode": _TOOLS_AND_IMAGES,
    "qwen": _TOOLS_AND_IMAGES,
    "cursor-agent": _SUBAGENTS,
    "mcode": _SUBAGENTS,
    "omp": _STEER | _ASK,
    "pi": _STEER | _ASK,
    "dsh": _GOAL,
    **dict.fromkeys(("acp", "agy", "grok", "mimo"), frozenset()),
}

CANNOT_BLOCK_TOOLS = frozenset(CLI_MIXINS) - {"claude", "codex", "kimi", "opencode", "qwen"}
"""The CLIs that run a tool even if `on_pre_tool_use` blocks it."""

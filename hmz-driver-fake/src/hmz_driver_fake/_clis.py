"""What a fake can do when it imitates a CLI."""

import os
from dataclasses import dataclass
from pathlib import Path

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
from hmz.plugins import DriverSpec, Plugins, PluginSettings

_GOAL: frozenset[type] = frozenset({GoalCommandAgentMixin})
_LOOP: frozenset[type] = frozenset({LoopCommandAgentMixin})
_STEER: frozenset[type] = frozenset({SteeringAgentMixin})
_PERMISSION: frozenset[type] = frozenset({PermissionRequestHookAgentMixin})
_SUBAGENTS: frozenset[type] = frozenset({SubagentStartHookAgentMixin, SubagentStopHookAgentMixin})
_ASK: frozenset[type] = frozenset({AskUserHookAgentMixin})
_TOOLS_AND_IMAGES: frozenset[type] = frozenset({ToolsAgentMixin, ImagesAgentMixin})

AGENT_MIXINS = _GOAL | _LOOP | _STEER | _PERMISSION | _SUBAGENTS | _ASK | _TOOLS_AND_IMAGES

# Fixed, so that a flow's tests give one result whichever drivers are installed. Do not add to it:
# any other CLI is imitated from its installed driver.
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


@dataclass(frozen=True)
class Imitation:
    """The capabilities that a fake takes from its CLI."""

    mixins: frozenset[type] = frozenset()
    blocks_tools: bool = True
    instructions: bool = True
    resumes: bool = True
    forks: bool = True


def imitation_of(cli: str) -> Imitation | None:
    """Return what a fake of `cli` can do, or None if that is neither well known nor installed."""
    if cli in CLI_MIXINS:
        return Imitation(CLI_MIXINS[cli], cli not in CANNOT_BLOCK_TOOLS, instructions=cli != "acp")
    if spec := installed_drivers().get(cli):
        mixins = frozenset(spec.mixins)
        return Imitation(mixins, spec.blocks_tools, spec.instructions, spec.resumes, spec.forks)
    return None


def installed_drivers() -> dict[str, DriverSpec]:
    """Return the installed drivers by name, without reading the user's settings."""
    return Plugins.installed(PluginSettings(file=Path(os.devnull))).drivers

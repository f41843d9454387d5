"""Names that flows written for Humanize import. Each is an alias or a small subclass."""

from collections.abc import Awaitable
from typing import Any, Protocol, TypeAlias, TypeVar

from hmz.flows._agent_mixins import (
    AskUserHookAgentMixin,
    GoalCommandAgentMixin,
    SteeringAgentMixin,
    SubagentStartHookAgentMixin,
    SubagentStopHookAgentMixin,
    ToolsAgentMixin,
)
from hmz.flows._agents import Agent
from hmz.flows._tools import Cli, CliCommand, Tool

_Item = TypeVar("_Item")

SequenceNotStr: TypeAlias = list[_Item] | tuple[_Item, ...]
"""A list or a tuple, for an argument that must not be a string."""

FakeTool = Tool
"""Another name for `Tool`."""
FakeCli = Cli
"""Another name for `Cli`."""
FakeCommand = CliCommand
"""Another name for `CliCommand`."""
FakeToolAgentMixin = ToolsAgentMixin
"""Another name for `ToolsAgentMixin`."""


class FlowFn(Protocol):
    """The function that `@flow` decorates."""

    def __call__(
        self, task: str, /, *, agents: Any, envs: Any, params: Any, ctx: Any
    ) -> Awaitable[Any]:
        """Run the flow on `task`."""
        ...


class QwenCodeAgent(Agent):
    """A role that only Qwen Code fills."""

    _harness = "qwen"


class OpenCodeAgent(Agent):
    """A role that only opencode fills."""

    _harness = "opencode"


class PiAgent(Agent, SteeringAgentMixin, AskUserHookAgentMixin):
    """A role that only pi fills."""

    _harness = "pi"


class OhMyPiAgent(Agent, SteeringAgentMixin, AskUserHookAgentMixin):
    """A role that only Oh My Pi fills."""

    _harness = "omp"


class DeepSeekHarnessAgent(Agent, GoalCommandAgentMixin):
    """A role that only DeepSeek Harness fills."""

    _harness = "dsh"


class GrokBuildAgent(Agent):
    """A role that only Grok Build fills."""

    _harness = "grok"


class MiMoCodeAgent(Agent):
    """A role that only MiMo Code fills."""

    _harness = "mimo"


class MiniMaxCodeAgent(Agent, SubagentStartHookAgentMixin, SubagentStopHookAgentMixin):
    """A role that only MiniMax Code fills."""

    _harness = "mcode"


class CursorAgent(Agent, SubagentStartHookAgentMixin, SubagentStopHookAgentMixin):
    """A role that only Cursor's CLI fills."""

    _harness = "cursor-agent"


class AntigravityAgent(Agent):
    """A role that only Antigravity fills."""

    _harness = "agy"

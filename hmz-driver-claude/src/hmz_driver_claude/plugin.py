"""Registers the `claude` driver with hmz."""

from hmz import flows
from hmz.plugins import DriverSpec, hookimpl


@hookimpl
def hmz_drivers() -> list[DriverSpec]:
    return [
        DriverSpec(
            name="claude",
            implementation="hmz_driver_claude._driver:ClaudeDriver",
            program="claude",
            mixins=(
                flows.GoalCommandAgentMixin,
                flows.LoopCommandAgentMixin,
                flows.SteeringAgentMixin,
                flows.PermissionRequestHookAgentMixin,
                flows.SubagentStartHookAgentMixin,
                flows.SubagentStopHookAgentMixin,
                flows.AskUserHookAgentMixin,
                flows.ToolsAgentMixin,
                flows.ImagesAgentMixin,
            ),
            efforts=("low", "medium", "high", "xhigh", "max"),
            reports="cost",
            resumes=True,
            forks=True,
            structured_output=True,
            blocks_tools=True,
            skills=True,
            instructions=True,
            install="npm install -g @anthropic-ai/claude-code",
            sign_in="run `claude auth login`, or set ANTHROPIC_API_KEY",
            oldest_tested="2.1.358",
        )
    ]

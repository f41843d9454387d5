"""Registers the `claude` driver with hmz."""

from hmz import flows
from hmz.plugins import CliFolder, CliLogin, DriverSpec, hookimpl

_LOGIN = CliLogin(
    ("ANTHROPIC_*", "CLAUDE_CODE_OAUTH_TOKEN", "CLAUDE_CODE_DISABLE_*", "CLAUDE_CODE_USE_*"),
    (
        CliFolder(
            ".claude",
            "CLAUDE_CONFIG_DIR",
            credentials=(".credentials.json",),
            settings=("settings.json", "CLAUDE.md", "agents/**/*", "commands/**/*", "skills/**/*"),
        ),
        CliFolder("", "CLAUDE_CONFIG_DIR", settings=(".claude.json",)),
    ),
)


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
            login=_LOGIN,
        )
    ]

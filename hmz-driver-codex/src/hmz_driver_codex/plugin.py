"""Registers the `codex` driver with hmz."""

from hmz import flows
from hmz.plugins import CliFolder, CliLogin, DriverSpec, hookimpl

_LOGIN = CliLogin(
    ("OPENAI_*", "CODEX_API_KEY"),
    (
        CliFolder(
            ".codex",
            "CODEX_HOME",
            credentials=("auth.json",),
            settings=("config.toml", "AGENTS.md", "rules/*"),
        ),
    ),
)


@hookimpl
def hmz_drivers() -> list[DriverSpec]:
    return [
        DriverSpec(
            name="codex",
            implementation="hmz_driver_codex._driver:CodexDriver",
            program="codex",
            mixins=(
                flows.GoalCommandAgentMixin,
                flows.SteeringAgentMixin,
                flows.PermissionRequestHookAgentMixin,
                flows.SubagentStartHookAgentMixin,
                flows.SubagentStopHookAgentMixin,
                flows.AskUserHookAgentMixin,
                flows.ToolsAgentMixin,
                flows.ImagesAgentMixin,
            ),
            efforts=("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"),
            reports="tokens",
            resumes=True,
            forks=True,
            structured_output=True,
            blocks_tools=True,
            skills=True,
            instructions=True,
            install="npm install -g @openai/codex",
            sign_in="run `codex login`",
            oldest_tested="0.177.3",
            login=_LOGIN,
        )
    ]

"""Registers the `copilot` driver with hmz."""

from hmz import flows
from hmz.plugins import CliFolder, CliLogin, CliSetup, DriverSpec, hookimpl

_SEALED = {
    "COPILOT_OFFLINE": "true",
    "COPILOT_MODEL": "scripted",
    "COPILOT_PROVIDER_BASE_URL": "$MODEL_URL/v1",
    "COPILOT_PROVIDER_API_KEY": "scripted",
}

_LOGIN = CliLogin(
    ("COPILOT_GITHUB_TOKEN", "COPILOT_PROVIDER_*", "COPILOT_MODEL", "COPILOT_OFFLINE"),
    (CliFolder(".copilot", "COPILOT_HOME", settings=("config.json", "settings.json")),),
)


@hookimpl
def hmz_drivers() -> list[DriverSpec]:
    return [
        DriverSpec(
            name="copilot",
            implementation="hmz_driver_copilot._driver:CopilotDriver",
            program="copilot",
            mixins=(
                flows.SteeringAgentMixin,
                flows.PermissionRequestHookAgentMixin,
                flows.SubagentStartHookAgentMixin,
                flows.SubagentStopHookAgentMixin,
                flows.AskUserHookAgentMixin,
                flows.ToolsAgentMixin,
                flows.ImagesAgentMixin,
            ),
            efforts=("low", "medium", "high", "xhigh", "max"),
            reports="tokens",
            resumes=True,
            forks=True,
            blocks_tools=True,
            skills=True,
            instructions=True,
            install="npm install -g @github/copilot",
            sign_in="run `copilot login`, or check COPILOT_PROVIDER_API_KEY",
            oldest_tested="1.0.102",
            memory_mib=384,
            login=_LOGIN,
            sealed=CliSetup(_SEALED),
        )
    ]

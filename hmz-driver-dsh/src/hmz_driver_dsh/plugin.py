"""Registers the `dsh` driver with hmz."""

from hmz import flows
from hmz.plugins import CliLogin, CliSetup, DriverSpec, hookimpl


@hookimpl
def hmz_drivers() -> list[DriverSpec]:
    return [
        DriverSpec(
            name="dsh",
            implementation="hmz_driver_dsh._driver:DshDriver",
            program="dsh",
            mixins=(
                flows.GoalCommandAgentMixin,
                flows.SteeringAgentMixin,
                flows.SubagentStartHookAgentMixin,
                flows.SubagentStopHookAgentMixin,
                flows.ToolsAgentMixin,
                flows.ImagesAgentMixin,
            ),
            efforts=("off", "low", "high", "max"),
            reports="tokens",
            resumes=True,
            blocks_tools=True,
            skills=True,
            instructions=True,
            install="pipx install deepseek-harness-runtime-bin==0.2.1rc2",
            sign_in="set DEEPSEEK_API_KEY",
            oldest_tested="0.2.1",
            version_variables={"DSH_HOME": "/dev/null"},
            memory_mib=300,
            login=CliLogin(("DEEPSEEK_*", "DSH_TELEMETRY_DISABLED")),
            sealed=CliSetup(
                {
                    "DEEPSEEK_BASE_URL": "$MODEL_URL/v1",
                    "DEEPSEEK_API_KEY": "scripted",
                    "DSH_TELEMETRY_DISABLED": "1",
                }
            ),
        )
    ]

"""Registers the `kimi` driver with hmz."""

from hmz import flows
from hmz.plugins import CliFolder, CliLogin, DriverSpec, NeededProgram, hookimpl

# hmz's relay runs on it, even if Kimi Code was installed as a single binary.
NODE = NeededProgram(
    program="node", title="Node.js", oldest="22.19", fix="install it from https://nodejs.org"
)

_LOGIN = CliLogin(
    ("KIMI_API_KEY", "KIMI_BASE_URL", "KIMI_MODEL_*", "KIMI_DISABLE_*", "KIMI_CODE_NO_*"),
    (
        CliFolder(
            ".kimi-code",
            "KIMI_CODE_HOME",
            credentials=("credentials/*.json",),
            settings=("config.toml", "device_id", "AGENTS.md"),
        ),
    ),
)


@hookimpl
def hmz_drivers() -> list[DriverSpec]:
    return [
        DriverSpec(
            name="kimi",
            implementation="hmz_driver_kimi._driver:KimiDriver",
            program="kimi",
            mixins=(
                flows.GoalCommandAgentMixin,
                flows.SteeringAgentMixin,
                flows.PermissionRequestHookAgentMixin,
                flows.AskUserHookAgentMixin,
                flows.ToolsAgentMixin,
                flows.ImagesAgentMixin,
            ),
            efforts=("off", "on", "low", "medium", "high", "xhigh", "max"),
            reports="tokens",
            resumes=True,
            forks=True,
            blocks_tools=True,
            skills=True,
            instructions=True,
            install="npm install -g @moonshot-ai/kimi-code",
            sign_in="run `kimi login`",
            oldest_tested="2.1.0",
            needs=(NODE,),
            login=_LOGIN,
        )
    ]

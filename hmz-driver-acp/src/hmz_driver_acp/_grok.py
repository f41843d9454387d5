"""The Grok Build profile: how it is started."""

from hmz.flows import PermissionKind
from hmz.plugins import Machine, Services, SessionSetup
from hmz_driver_acp._driver import AcpDriver
from hmz_driver_acp._files import state_folder
from hmz_driver_acp._grok_cli import GrokCli
from hmz_driver_acp._grok_mcp import require_servers
from hmz_driver_acp._grok_routing import GrokRouting, routed_variables
from hmz_driver_acp._profile import Launch, Profile

# Each makes model requests that Grok does not report, or that come after the turn has ended.
_BACKGROUND_REQUESTS = (
    "GROK_AUTO_WAKE",
    "GROK_MEMORY",
    "GROK_PROMPT_SUGGESTIONS",
    "GROK_SESSION_RECAP",
    "GROK_TITLE_REFRESH",
    "GROK_TURN_SUMMARY",
    "GROK_WORKFLOWS",
)
_WEB_FEATURES = ("GROK_BACKEND_SEARCH", "GROK_WEB_FETCH")


class GrokDriver(AcpDriver):
    def __init__(self, services: Services) -> None:
        profile = Profile(
            name="grok",
            prepare=_prepare,
            find_provider=GrokRouting().find_provider,
            supports_offline=True,
            reports="tokens",
            reports_failures=True,
            reports_usage=True,
            usage_scope=None,
            mcp_tool_format="{server}__{tool}",
            require_servers=require_servers,
        )
        super().__init__(services, profile, GrokCli)


async def _prepare(setup: SessionSetup, machine: Machine) -> Launch:
    offline = setup.fence.permission.online is PermissionKind.NONE
    off = (
        *_BACKGROUND_REQUESTS,
        *(_WEB_FEATURES if offline else ()),
        "GROK_ASK_USER_QUESTION_TIMEOUT_ENABLED",
    )
    return Launch(
        # Its permission requests miss some commands, so its tool hook is the only gate.
        argv=("grok", "agent", "--no-leader", "--always-approve", "stdio"),
        variables={
            **dict.fromkeys(off, "0"),
            "GROK_DISABLE_AUTOUPDATER": "1",
            **routed_variables(setup, machine),
        },
        writable=[state_folder(setup, machine, "GROK_HOME", "~/.grok")],
    )

"""Registers the drivers of the known ACP CLIs with hmz."""

from hmz.flows import (
    AskUserHookAgentMixin,
    ImagesAgentMixin,
    SteeringAgentMixin,
    SubagentStartHookAgentMixin,
    SubagentStopHookAgentMixin,
    ToolsAgentMixin,
)
from hmz.plugins import DriverSpec, PluginSettings, hookimpl
from hmz_driver_acp import _logins, _sealed
from hmz_driver_acp._profile import MEMORY_MIB
from hmz_driver_acp._unverified import unverified_specs


@hookimpl
def hmz_drivers(settings: PluginSettings) -> list[DriverSpec]:
    # A user's own table replaces the profile of its name, and so can correct it.
    tables = settings.tables.get("acp")
    taken = tables if isinstance(tables, dict) else ()
    return [spec for spec in (*_tested_specs(), *unverified_specs()) if spec.name not in taken]


def _tested_specs() -> list[DriverSpec]:
    return [
        DriverSpec(
            name="qwen",
            implementation="hmz_driver_acp._qwen:QwenDriver",
            program="qwen",
            mixins=(ToolsAgentMixin, ImagesAgentMixin),
            efforts=("low", "medium", "high", "xhigh", "max"),
            reports="tokens",
            resumes=True,
            blocks_tools=True,
            skills=True,
            instructions=True,
            install="npm install -g @qwen-code/qwen-code",
            sign_in="run `qwen` and enter /auth, or set OPENAI_API_KEY",
            oldest_tested="0.24.4",
            login=_logins.QWEN,
            memory_mib=MEMORY_MIB,
        ),
        DriverSpec(
            name="opencode",
            implementation="hmz_driver_acp._opencode:OpencodeDriver",
            program="opencode",
            mixins=(ToolsAgentMixin, ImagesAgentMixin),
            efforts=("none", "minimal", "low", "medium", "high", "xhigh", "max"),
            reports="tokens",
            resumes=True,
            forks=True,
            blocks_tools=True,
            skills=True,
            instructions=True,
            install="npm install -g opencode-ai",
            sign_in="run `opencode auth login`",
            oldest_tested="1.19.5",
            login=_logins.OPENCODE,
            memory_mib=MEMORY_MIB,
        ),
        DriverSpec(
            name="grok",
            implementation="hmz_driver_acp._grok:GrokDriver",
            program="grok",
            mixins=(
                ToolsAgentMixin,
                SteeringAgentMixin,
                AskUserHookAgentMixin,
                SubagentStartHookAgentMixin,
                SubagentStopHookAgentMixin,
            ),
            efforts=("low", "medium", "high", "xhigh"),
            reports="tokens",
            resumes=True,
            forks=True,
            blocks_tools=True,
            skills=True,
            instructions=True,
            install="npm install -g @xai-official/grok",
            sign_in="run `grok login`, or set XAI_API_KEY",
            oldest_tested="1.0.41",
            login=_logins.GROK,
            sealed=_sealed.GROK,
        ),
        DriverSpec(
            name="gemini",
            implementation="hmz_driver_acp._gemini:driver",
            program="gemini",
            mixins=(ToolsAgentMixin, ImagesAgentMixin),
            reports="tokens",
            resumes=True,
            blocks_tools=True,
            skills=True,
            instructions=True,
            install="npm install -g @google/gemini-cli",
            sign_in="run `gemini` and enter /auth, or set GEMINI_API_KEY",
            oldest_tested="0.72.0",
            login=_logins.GEMINI,
            memory_mib=MEMORY_MIB,
            sealed=_sealed.GEMINI,
        ),
    ]

"""Registers the `qwen` and `opencode` drivers with hmz."""

from hmz.flows import ImagesAgentMixin, ToolsAgentMixin
from hmz.plugins import DriverSpec, hookimpl

MEMORY_MIB = 512
"""Each session has a process of its own. Qwen's and opencode's take about 420 MiB in a turn."""


@hookimpl
def hmz_drivers() -> list[DriverSpec]:
    return [
        DriverSpec(
            name="qwen",
            implementation="hmz_driver_acp._qwen:driver",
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
            memory_mib=MEMORY_MIB,
        ),
        DriverSpec(
            name="opencode",
            implementation="hmz_driver_acp._opencode:driver",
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
            memory_mib=MEMORY_MIB,
        ),
    ]

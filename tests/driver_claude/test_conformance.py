import json
import shutil
from functools import partial

import pytest

from hmz_testkit.conformance import CliUnderTest, DriverSuite, tool
from hmz_testkit.sealed import CliSetup
from hmz_testkit.vendors import CLAUDE

pytestmark = pytest.mark.real


class TestClaude(DriverSuite):
    @pytest.fixture
    def cli(self, sealed):
        def add_hook(event, command):
            hooks = {event: [{"hooks": [{"type": "command", "command": command}]}]}
            sealed.configure(
                CliSetup(files={".claude/settings.json": json.dumps({"hooks": hooks})})
            )

        def trip_guard():
            sealed.export(CLAUDE_CODE_MAX_TURNS="2")
            return "[[bash: true]] " * 3

        return CliUnderTest(
            "claude",
            answer="[[tool: StructuredOutput {}]]".format,
            start_loop=tool("CronCreate", cron="0 0 1 1 *", prompt="Again."),
            notify="[[bash: true]]",
            reports_failed_tools=True,
            vendor=CLAUDE,
            add_prompt_hook=lambda command: add_hook("UserPromptSubmit", command),
            trip_guard=trip_guard,
            delete_transcripts=lambda: shutil.rmtree(sealed.home / ".claude/projects"),
            marks_truncation=True,
            compacts=True,
            takes_any_prompt=True,
            avoids_proxy=True,
            shorten_mcp_timeouts=partial(
                sealed.export, MCP_TOOL_TIMEOUT="1000", CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT="1000"
            ),
        )

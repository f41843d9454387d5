import shutil
from functools import partial

import pytest

from hmz_testkit.conformance import CliUnderTest, DriverSuite, tool


@pytest.mark.real("copilot")
@pytest.mark.usefixtures("unpacked")
class TestCopilot(DriverSuite):
    @pytest.fixture
    def cli(self, sealed):
        return CliUnderTest(
            "copilot",
            write=lambda path, line: tool("create", path=str(path), file_text=line),
            ask=lambda question, options: tool("ask_user", question=question, choices=options),
            subagent=lambda task: tool(
                "task", name="helper", description="help", prompt=task, agent_type="general-purpose"
            ),
            unknown_event={
                "jsonrpc": "2.0",
                "method": "session.event",
                "params": {"event": {"type": "never.seen", "data": {}}},
            },
            # Each session is a process of its own.
            concurrent_turns=3,
            reports_failed_tools=True,
            delete_transcripts=partial(shutil.rmtree, sealed.home / ".copilot/session-state"),
            marks_truncation=True,
            takes_any_prompt=True,
            avoids_proxy=True,
            mcp_tool="{}-{}".format,
        )

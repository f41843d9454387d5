import pytest

from hmz_testkit.conformance import CliUnderTest, DriverSuite, tool

# A session is a process of 500 MB, and ten take a minute to start on two cores.
CONCURRENT_TURNS = 2
UNKNOWN_EVENT = {
    "jsonrpc": "2.0",
    "method": "session/update",
    "params": {"update": {"sessionUpdate": "never_seen"}},
}


@pytest.mark.real("qwen")
class TestQwen(DriverSuite):
    @pytest.fixture
    def cli(self, sealed):
        return CliUnderTest(
            "qwen",
            write=lambda path, line: tool("write_file", file_path=str(path), content=line),
            subagent=lambda task: tool(
                "agent", description="help", prompt=task, run_in_background=False
            ),
            unknown_event=UNKNOWN_EVENT,
            concurrent_turns=CONCURRENT_TURNS,
            reports_failed_tools=True,
        )


@pytest.mark.real("opencode")
class TestOpencode(DriverSuite):
    @pytest.fixture
    def cli(self, sealed):
        return CliUnderTest(
            "opencode",
            write=lambda path, line: tool("write", filePath=str(path), content=line),
            subagent=lambda task: tool(
                "task", description="help", prompt=task, subagent_type="general"
            ),
            unknown_event=UNKNOWN_EVENT,
            concurrent_turns=CONCURRENT_TURNS,
            reports_failed_tools=True,
        )

import shutil
from functools import partial

import pytest

from hmz_testkit.conformance import CliUnderTest, DriverSuite, tool

COMPLETE = tool("update_goal", goal_id="<<goal-[0-9a-f-]+>>", revision=1, action="complete")


@pytest.mark.real("dsh")
class TestDsh(DriverSuite):
    @pytest.fixture
    def cli(self, sealed):
        return CliUnderTest(
            "dsh",
            write=lambda path, line: tool("write", file_path=str(path), content=line),
            subagent=lambda task: tool("subagent", description="help", prompt=task),
            finish_goal=f"{tool('get_goal')} {COMPLETE}",
            unknown_event={"jsonrpc": "2.0", "method": "novelty/seen", "params": {}},
            concurrent_turns=2,
            reports_failed_tools=True,
            delete_transcripts=partial(shutil.rmtree, sealed.home / ".dsh/sessions"),
            marks_truncation=True,
            takes_any_prompt=True,
            avoids_proxy=True,
        )

import pytest

from hmz_testkit.conformance import CliUnderTest, DriverSuite, tool

pytestmark = pytest.mark.real


def ask(question, options):
    choices = [{"label": option, "description": option} for option in options]
    asked = {"question": question, "header": "Choice", "options": choices, "multi_select": False}
    return tool("AskUserQuestion", questions=[asked])


class TestKimi(DriverSuite):
    @pytest.fixture
    def cli(self):
        return CliUnderTest(
            "kimi",
            write=lambda path, text: tool("Write", path=path, content=text),
            ask=ask,
            finish_goal=tool("UpdateGoal", status="complete"),
            notify=ask("Which sea?", ["Kara", "Laptev"]),
            unknown_event={"method": "event", "params": {"type": "novelty", "session_id": "x"}},
            reports_failed_tools=True,
        )

import pytest

from hmz_testkit.conformance import CliUnderTest, DriverSuite, tool

pytestmark = pytest.mark.real


def write(path, line):
    return tool(
        "apply_patch", _raw=f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch"
    )


def ask(question, options):
    choices = [{"label": option, "description": option} for option in options]
    asked = {"id": "choice", "header": "Choice", "question": question, "options": choices}
    return tool("request_user_input", questions=[asked])


class TestCodex(DriverSuite):
    @pytest.fixture
    def cli(self):
        return CliUnderTest(
            "codex/gpt-5.5",
            write=write,
            ask=ask,
            subagent=lambda task: tool("multi_agent_v1/spawn_agent", message=task),
            finish_goal=tool("goals/update_goal", status="complete"),
            reports_failed_tools=True,
        )

import shutil
from functools import partial

import pytest

from hmz_testkit.conformance import CliUnderTest, DriverSuite, tool
from hmz_testkit.vendors import KIMI

pytestmark = pytest.mark.real


def ask(question, options):
    choices = [{"label": option, "description": option} for option in options]
    asked = {"question": question, "header": "Choice", "options": choices, "multi_select": False}
    return tool("AskUserQuestion", questions=[asked])


def add_prompt_hook(config, command):
    with config.open("a") as file:
        file.write(f'[[hooks]]\nevent = "UserPromptSubmit"\ncommand = "{command}"\n')


def enable_images(config):
    with config.open("a") as file:
        file.write('capabilities = ["image_in"]\n')


def exceed_step_limit(sealed):
    sealed.export(KIMI_LOOP_MAX_STEPS_PER_TURN="2")
    return "[[bash: echo 1]] [[bash: echo 2]] [[bash: echo 3]]"


class TestKimi(DriverSuite):
    @pytest.fixture
    def cli(self, sealed):
        home = sealed.home / ".kimi-code"
        return CliUnderTest(
            "kimi",
            write=lambda path, text: tool("Write", path=path, content=text),
            ask=ask,
            finish_goal=tool("UpdateGoal", status="complete"),
            notify=ask("Which sea?", ["Kara", "Laptev"]),
            unknown_event={"method": "event", "params": {"type": "novelty", "session_id": "x"}},
            reports_failed_tools=True,
            vendor=KIMI,
            add_prompt_hook=partial(add_prompt_hook, home / "config.toml"),
            trip_guard=partial(exceed_step_limit, sealed),
            delete_transcripts=partial(shutil.rmtree, home / "sessions"),
            marks_truncation=True,
            compacts=True,
            takes_any_prompt=True,
            avoids_proxy=True,
            shorten_mcp_timeouts=partial(sealed.export, KIMI_MCP_TOOL_TIMEOUT_MS="1000"),
            enable_images=partial(enable_images, home / "config.toml"),
        )

import hashlib
import json
import shutil
from functools import partial

import pytest
from pydantic.alias_generators import to_snake

from hmz.flows import HarnessUnrecoverable
from hmz_testkit.conformance import CliUnderTest, DriverSuite, tool
from hmz_testkit.vendors import CODEX

pytestmark = pytest.mark.real


def write(path, line):
    return tool(
        "apply_patch", _raw=f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch"
    )


def ask(question, options):
    choices = [{"label": option, "description": option} for option in options]
    asked = {"id": "choice", "header": "Choice", "question": question, "options": choices}
    return tool("request_user_input", questions=[asked])


def add_hook(config, event, command):
    """Codex runs a hook only once its settings hold the hook's hash."""
    hook = {"async": False, "command": command, "timeout": 60, "type": "command"}
    name = to_snake(event)
    identity = {"event_name": name, "hooks": [hook]}
    digest = hashlib.sha256(json.dumps(identity, separators=(",", ":")).encode()).hexdigest()
    with config.open("a") as file:
        file.write(f"""
[[hooks.{event}]]
hooks = [{{ type = "command", command = "{command}", timeout = 60 }}]

[hooks.state."{config}:{name}:0:0"]
trusted_hash = "sha256:{digest}"
""")


async def test_a_session_that_the_users_own_hook_stops_gives_no_answer(codex, sealed):
    reply = sealed.home / "reply.json"
    reply.write_text(json.dumps({"continue": False, "stopReason": "Not here."}))
    add_hook(sealed.home / ".codex" / "config.toml", "SessionStart", f"cat {reply}")
    async with codex.running() as live:
        with pytest.raises(HarnessUnrecoverable, match=r"a SessionStart hook blocked .+ Not here"):
            await live.turn("Hello.")


class TestCodex(DriverSuite):
    @pytest.fixture
    def cli(self, sealed):
        home = sealed.home / ".codex"
        return CliUnderTest(
            "codex/gpt-5.5",
            write=write,
            ask=ask,
            subagent=lambda task: tool("multi_agent_v1/spawn_agent", message=task),
            finish_goal=tool("goals/update_goal", status="complete"),
            reports_failed_tools=True,
            vendor=CODEX,
            add_prompt_hook=partial(add_hook, home / "config.toml", "UserPromptSubmit"),
            delete_transcripts=partial(shutil.rmtree, home / "sessions"),
            marks_truncation=True,
            compacts=True,
            takes_any_prompt=True,
            avoids_proxy=True,
            mcp_tool=lambda server, name: f"mcp__{server}/{name}".replace("-", "_"),
        )

import hashlib
import json
import shutil
from functools import partial

import pytest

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


def add_prompt_hook(config, command):
    """Codex runs a hook only once its settings hold the hook's hash."""
    hook = {"async": False, "command": command, "timeout": 60, "type": "command"}
    identity = {"event_name": "user_prompt_submit", "hooks": [hook]}
    digest = hashlib.sha256(json.dumps(identity, separators=(",", ":")).encode()).hexdigest()
    with config.open("a") as file:
        file.write(f"""
[[hooks.UserPromptSubmit]]
hooks = [{{ type = "command", command = "{command}", timeout = 60 }}]

[hooks.state."{config}:user_prompt_submit:0:0"]
trusted_hash = "sha256:{digest}"
""")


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
            add_prompt_hook=partial(add_prompt_hook, home / "config.toml"),
            delete_transcripts=partial(shutil.rmtree, home / "sessions"),
            marks_truncation=True,
            compacts=True,
            takes_any_prompt=True,
            avoids_proxy=True,
        )

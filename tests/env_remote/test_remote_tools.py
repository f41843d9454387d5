"""The manual's flow with a tool and a program runs unchanged on each CLI, here and over ssh."""

import json
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.real

MANUAL = Path(__file__).parents[2] / "docs/tools.md"
REVIEW = {"claude": "mcp__hmz__review", "codex": "mcp__hmz/review", "kimi": "mcp__hmz__review"}


@pytest.mark.parametrize("where", ["local", "ssh"])
@pytest.mark.parametrize("cli", REVIEW)
def test_a_tool_asks_for_a_review_and_a_program_files_a_ticket(sealed, request, cli, where):
    sealed.require(cli)
    env = request.getfixturevalue("ssh").env if where == "ssh" else "local"
    flow = sealed.root / "reviewed.py"
    flow.write_text(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    sealed.model.default_script = "[[say: It lacks a test.]]"
    task = (
        f'[[tool: {REVIEW[cli]} {{"question": "Is it right?"}}]]'
        '[[bash: tix file --urgent --title "from ${SSH_CONNECTION:+ssh}"]] [[say: done]]'
    )
    done = sealed.hmz("exec", "-f", flow, "-a", cli, "-a", cli, "-e", f"box={env}", "--json", task)
    assert done.returncode == 0, done.stdout + done.stderr
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert [one["role"] for one in events if one["type"] == "turn_ended"] == ["reviewer", "coder"]
    assert events[-1]["result"] == ["from ssh" if where == "ssh" else "from "]
    last = sealed.model.agent_requests[-1]
    assert all(map(last.mentions, ("It lacks a test.", "filed #1", "Get a review before")))

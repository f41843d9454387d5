import json

import pytest

pytestmark = pytest.mark.real

PANEL_THEN_SUMMARY = """\
from hmz.flows import *
from hmz_fabric import ParallelFlow, SequentialFlow
class Agents(AgentCollection):
    claude: ClaudeCodeAgent
    codex: CodexAgent
    kimi: KimiCodeAgent
@flow(agents=Agents, envs=EnvCollection, params=FlowParams)
async def mixed(task, *, agents, envs, params, ctx):
    return await SequentialFlow([ParallelFlow(list(agents.values())), agents["claude"]])(task)
"""


def test_until_works_until_its_check_passes(user, cli):
    user.sealed.model.default_script = lambda request: (
        "[[bash: touch fixed]]" if request.mentions("still-broken") else "[[say: done, I think]]"
    )
    check = "check=test -e fixed || { echo still-$(echo broken); exit 1; }"
    status, events = user.events(
        "exec", "-f", "until", "-a", cli, "-p", check, "-p", "budget.cost=1", "Fix it."
    )
    assert (status, events[-1]["result"], events[-1]["usage"]["output_tokens"]) == (0, True, 30)
    assert events[-1]["usage"]["cost"] > 0


@pytest.mark.real("claude", "codex")
def test_claude_acts_and_codex_reviews(user):
    for program in ("claude", "codex"):
        user.sealed.require(program)

    def script(request):
        if request.model.startswith("claude"):
            return "[[bash: echo step >> work]]"
        done = len((user.sealed.project / "work").read_text().split()) == 2
        verdict = json.dumps({"done": done, "notes": "more"})
        return f"[[bash: echo meddling >> work]] [[say: {verdict}]]"

    user.sealed.model.default_script = script
    status, events = user.events(
        "exec", "-f", "rlar", "-a", "actor=claude,reviewer=codex", "Two steps."
    )
    turns = [event["role"] for event in events if event["type"] == "turn_started"]
    assert (status, turns) == (0, ["actor", "reviewer"] * 2)
    assert (user.sealed.project / "work").read_text() == "step\nstep\n"


@pytest.mark.real("claude", "codex", "kimi")
def test_a_sequence_holds_a_parallel_of_three_clis_under_one_budget(user):
    for program in ("claude", "codex", "kimi"):
        user.sealed.require(program)
    (user.sealed.project / "mixed.py").write_text(PANEL_THEN_SUMMARY)
    user.sealed.model.default_script = lambda request: f"[[say: {request.model.split('-')[0]}]]"
    line = ("exec", "-f", "mixed.py", "-a", "claude", "-a", "codex", "-a", "kimi", "Who?")
    status, events = user.events(*line, "-p", "budget.cost=1")
    assert (status, events[-1]["result"]) == (
        0,
        {"text": "Who?\n\nclaude\n\ngpt\n\nkimi\n\nclaude"},
    )
    status, events = user.events(*line, "-p", "budget.output_tokens=30")
    assert (status, events[-1]["usage"]["output_tokens"]) == (3, 30)

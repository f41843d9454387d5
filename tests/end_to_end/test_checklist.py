"""One flow, unchanged, on every CLI that can be installed."""

import json

import pytest

pytestmark = pytest.mark.real

CHECKLIST = """\
from hmz.flows import *
class Agents(AgentCollection):
    agent: Agent
class Workspace(LocalEnv, ShellEnvMixin, FilesEnvMixin): ...
class Envs(EnvCollection):
    workspace: Workspace
@flow(agents=Agents, envs=Envs, params=FlowParams, resumable=True)
async def checklist(task, *, agents, envs, params, ctx):
    agent, workspace = agents["agent"], envs["workspace"]
    for rounds in range(1, 7):
        ctx.state["rounds"] = rounds
        await agent.run(task, session=await agent.spawn(), env=workspace)
        if b"- [ ]" not in await workspace.read("TASK.md"):
            return rounds
"""
TICK = """\
from pathlib import Path
Path("TASK.md").write_text(Path("TASK.md").read_text().replace("[ ]", "[x]", 1))
"""
MODELS = {
    "claude": "claude-sonnet-5-5",
    "codex": "gpt-5.5",
    "kimi": "kimi-k2.5",
    "qwen": "scripted",
    "opencode": "scripted/scripted",
    "grok": "scripted",
    "gemini": "scripted",
    "copilot": "gpt-5.4",
    "pi": "scripted/scripted",
    "omp": "scripted/scripted",
    "dsh": "deepseek-v4-pro",
}


def run_checklist(user, agent, command="python tick.py"):
    """Tick two boxes in four requests, and return the run's usage."""
    project = user.sealed.project
    (project / "checklist.py").write_text(CHECKLIST)
    (project / "tick.py").write_text(TICK)
    (project / "TASK.md").write_text("- [ ] add\n- [ ] subtract\n")
    counts = "[[input: 100]] [[cached: 60]] [[tokens: 7]]"
    task = f"{counts} [[bash: {command}]] {counts} [[say: ticked]]"
    options = ("-a", agent, "-p", "budget.cost=10")

    status, events = user.events("exec", "-f", "checklist.py", *options, task)

    [ended] = [event for event in events if event["type"] == "run_ended"]
    assert (status, ended["result"]) == (0, 2)
    assert (project / "TASK.md").read_text() == "- [x] add\n- [x] subtract\n"
    return ended["usage"]


def check_priced_run(user, cli, effort="", **options):
    user.sealed.require(cli)
    user.write_settings(f'[prices."{MODELS[cli]}"]\ninput = 1e4\noutput = 1e5\ncache_read = 1e3')
    usage = run_checklist(user, f"{cli}/{MODELS[cli]}{effort}", **options)
    assert usage["cost"] == pytest.approx(4 * (0.4 + 0.06 + 0.7))


@pytest.mark.parametrize("cli", ["claude", "codex", "copilot"])
def test_with_a_known_price(user, cli):
    user.sealed.require(cli)
    usage = run_checklist(user, f"{cli}/{MODELS[cli]}")
    assert (usage["output_tokens"], usage["cost"] > 0) == (4 * 7, True)


@pytest.mark.parametrize("cli", ["kimi", "qwen", "opencode", "grok", "gemini"])
def test_with_the_users_price(user, cli):
    check_priced_run(user, cli)


@pytest.mark.parametrize("cli", ["pi", "omp", "dsh"])
def test_with_the_chosen_model_and_effort(user, cli):
    check_priced_run(user, cli, ":low", command="python tick.py; env")
    assert len(user.sealed.model.requests) == 4, "a request was made that is not reported"
    for request in user.sealed.model.requests:
        assert not request.mentions("HMZ_PI_SETTINGS={"), "commands inherit the servers' secrets"
        assert not request.mentions("xd://debug")
        assert MODELS[cli].endswith(request.model)
        assert 'effort": "low"' in json.dumps(request.body)

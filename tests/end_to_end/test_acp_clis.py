"""Whole runs on the CLIs that hmz-driver-acp drives."""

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


@pytest.mark.parametrize("cli", ["qwen", "opencode", "grok", "gemini"])
def test_checklist_runs_under_a_cost_budget(user, cli):
    sealed, model = user.sealed, "scripted/scripted" if cli == "opencode" else "scripted"
    sealed.require(cli)
    (sealed.project / "checklist.py").write_text(CHECKLIST)
    (sealed.project / "tick.py").write_text(TICK)
    (sealed.project / "TASK.md").write_text("- [ ] add\n- [ ] subtract\n")
    user.write_settings(f'[prices."{model}"]\ninput = 1e4\noutput = 1e5\ncache_read = 1e3')
    counts = "[[input: 100]] [[cached: 60]] [[tokens: 7]]"
    task = f"{counts} [[bash: python tick.py]] {counts} [[say: ticked]]"
    options = ("-a", f"{cli}/{model}", "-p", "budget.cost=10")

    status, events = user.events("exec", "-f", "checklist.py", *options, task)

    [ended] = [event for event in events if event["type"] == "run_ended"]
    assert (status, ended["result"]) == (0, 2)
    assert (sealed.project / "TASK.md").read_text() == "- [x] add\n- [x] subtract\n"
    assert ended["usage"]["cost"] == pytest.approx(4 * (0.4 + 0.06 + 0.7))

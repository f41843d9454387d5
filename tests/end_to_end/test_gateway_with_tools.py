"""A detached run under the gateway, whose coder has a tool that takes another agent's turn."""

import json
import os
import signal

import pytest

from hmz_testkit.conformance import tool

pytestmark = pytest.mark.real("claude", "codex")

REVIEWED = '''\
from hmz.flows import *
async def review(*, agents, envs) -> str:
    """Ask for a review."""
    reviewer = agents["reviewer"]
    script = "[[bash: touch reviewing; test ! -e hold || sleep 600]]"
    script += "[[tokens: 15000]] [[say: sound]]"
    return await reviewer.run(script, session=await reviewer.spawn())
class Coder(Agent, ToolsAgentMixin):
    _tools = (review,)
class Agents(AgentCollection):
    coder: Coder
    reviewer: Agent
@flow(agents=Agents, envs=EnvCollection, params=FlowParams, resumable=True)
async def reviewed(task, *, agents, envs, params, ctx):
    coder = agents["coder"]
    session = ctx.state["session"] = ctx.state.get("session") or await coder.spawn()
    return await coder.run(task, session=session)
'''
PRICES = """
[prices]
"claude-sonnet-5-5" = {input = 0, output = 10}
"gpt-5.5" = {input = 0, output = 10}
"""


def test_a_tools_turn_stays_under_the_cap_and_resumes_after_each_kind_of_ending(user):
    sealed = user.sealed
    sealed.require("claude")
    sealed.require("codex")
    user.write_settings(PRICES)
    (flow := sealed.root / "reviewed.py").write_text(REVIEWED)

    def served():
        return sum(one.output_tokens for one in sealed.model.served)

    def wait():
        done = sealed.hmz("runs", "wait", run)
        user.wait_until(lambda: not user.processes())
        return done

    def resume_until_the_review(*options):
        (sealed.project / "reviewing").unlink()
        assert sealed.hmz("resume", *options).stdout == f"{run}\n"
        user.wait_for_file("reviewing")

    run = sealed.hmz(
        *("exec", "--detach", "-f", flow, "--gateway", "--max-cost", "0.1"),
        *("-a", "coder=claude/claude-sonnet-5-5,reviewer=codex/gpt-5.5"),
        tool("mcp__hmz__review") + "[[say: done]]",
    ).stdout.strip()
    try:
        done = wait()
        assert done.returncode == 3, done.stdout + done.stderr
        assert 9000 < served() <= 10_000

        (sealed.project / "hold").touch()
        resume_until_the_review("--max-cost", "5")
        sealed.hmz("runs", "stop", run)
        assert wait().returncode == 128 + signal.SIGTERM

        resume_until_the_review()
        os.kill(int((sealed.hmz_home / f"runs/{run}.pid").read_text().split()[1]), signal.SIGKILL)
        assert "crashed" in wait().stdout

        (sealed.project / "hold").unlink()
        resume_until_the_review()
        done = wait()
        assert done.returncode == 0, done.stdout + done.stderr
    finally:
        sealed.hmz("runs", "stop", run)
    [summary] = json.loads(sealed.hmz("runs", "list", "--json").stdout)
    assert (summary["result"], summary["usage"]["output_tokens"]) == ("done", served())
    assert sealed.model.agent_requests[-1].mentions("sound")

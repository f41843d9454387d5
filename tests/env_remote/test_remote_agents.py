"""Each real CLI takes a turn on a remote machine, as it would locally."""

import pytest

pytestmark = pytest.mark.real

FLOW = """
from hmz.flows import *

class Writer(Agent):
    _skills = ("far-travel",)

class Agents(AgentCollection):
    agent: Writer

class Envs(EnvCollection):
    box: Env

@flow(agents=Agents, envs=Envs, params=FlowParams)
async def edit(task, *, agents, envs, params, ctx):
    async def guard(call):
        if "vetoed" in str(call.input):
            return PreToolUseHookResult(block=True, reason="the hook says no")
        return PreToolUseHookResult()

    agent = agents["agent"]
    agent.on_pre_tool_use(guard)
    await agent.run(task, session=await agent.spawn(), env=envs["box"])
"""
SKILL = "---\nname: far-travel\ndescription: Packs for a journey.\n---\nPack it.\n"


@pytest.mark.parametrize("cli", ["claude", "codex", "kimi"])
def test_a_turn_edits_a_file_under_a_hook_a_skill_and_the_fence(sealed, remote, cli):
    sealed.require(cli)
    folder = sealed.root / "edit"
    (folder / "skills/far-travel").mkdir(parents=True)
    (folder / "skills/far-travel/SKILL.md").write_text(SKILL)
    (folder / "__init__.py").write_text(FLOW)
    (remote.workdir / "notes").write_text("was here\n")
    task = (
        "[[bash: echo ${SSH_CONNECTION:+ssh}${SLURM_STEP_ID:+slurm} >>notes]]"
        "[[bash: touch ~/outside || touch fenced]] [[bash: touch vetoed]] [[say: done]]"
    )
    done = sealed.hmz("exec", "-f", folder, "-a", cli, "-e", f"box={remote.env}", task)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (remote.workdir / "notes").read_text() == f"was here\n{remote.env.partition('@')[0]}\n"
    assert (remote.workdir / "fenced").exists()
    assert not (remote.workdir / "vetoed").exists()
    last = sealed.model.agent_requests[-1]
    assert last.mentions("the hook says no")
    assert last.mentions("far-travel")


@pytest.mark.real("claude")
def test_the_gateway_holds_a_remote_agent_to_its_limit(sealed, remote):
    sealed.require("claude")
    flow = sealed.root / "edit.py"
    flow.write_text(FLOW.replace('("far-travel",)', "()"))
    task = "[[bash: printenv ANTHROPIC_API_KEY >key]] [[tokens: 900]] [[say: done]]"
    limits = ("--gateway", "-p", "budget.output_tokens=500", "-p", "budget.graceful=false")
    done = sealed.hmz("exec", "-f", flow, "-a", "claude", "-e", f"box={remote.env}", *limits, task)
    assert done.returncode == 3, done.stdout + done.stderr
    assert sum(one.output_tokens for one in sealed.model.served) == 500
    assert "scripted" not in (remote.workdir / "key").read_text()

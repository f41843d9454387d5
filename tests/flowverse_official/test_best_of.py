import json

import pytest

from hmz import flows
from hmz.flows import HarnessKilled, OutputSchemaError, PermissionKind
from hmz.sdk import fakes


def checkout(*, failing=()):
    def run(command, env):
        if command == "check":
            return int(int(str(env.workdir)[-1]) in failing), "", ""
        return 0, "abc", ""

    return fakes.FakeEnvDriver(run=run)


async def best_of(agents, here, **options):
    return await fakes.run_fake(
        "best_of", "task", agents=agents, local=here, params={"check": "check", "n": 3}, **options
    )


async def test_the_judge_is_read_only_and_sees_only_what_passed():
    judge = fakes.FakeAgentDriver(reply={"reason": "shorter", "attempt": 3})
    agent = fakes.FakeAgentDriver(seconds=0.01)
    assert await best_of({"agent": agent, "judge": judge}, checkout(failing={2})) == "best_of/abc"
    [session] = judge.sessions
    assert agent.peak == 3
    assert session.permission.local is PermissionKind.READ
    assert [f'number="{n}"' in session.prompts[0] for n in (1, 2, 3)] == [True, False, True]


async def test_a_failed_attempt_does_not_stop_the_others(capsys):
    assert await best_of({"agent": [HarnessKilled, "ok", "ok"]}, checkout(failing={2}))
    assert "attempt 3 wins" in capsys.readouterr().out


async def test_the_attempts_go_to_each_agent_in_turn():
    agents = {name: fakes.FakeAgentDriver() for name in ("agent", "agent2")}
    assert await best_of(agents, checkout())
    assert [len(agent.prompts) for agent in agents.values()] == [2, 1]


async def test_a_caller_that_predates_the_repository_mixin_can_hand_on_its_workspace():
    class Old(flows.LocalEnv, flows.BashEnvMixin, flows.GitEnvMixin, flows.GitWorktreeEnvMixin): ...

    class Envs(flows.EnvCollection):
        workspace: Old

    class Agents(flows.AgentCollection):
        agent: flows.Agent

    @flows.flow(agents=Agents, envs=Envs, params=flows.FlowParams)
    async def caller(task, *, agents, envs, params, ctx):
        callee = flows.load("@official/best_of")
        return await callee(task, agents=agents, envs=envs, params={"check": "check"})

    assert await fakes.run_fake(caller, "task", local=checkout()) == "best_of/abc"


async def test_with_no_attempt_passing_it_gives_up():
    here = checkout(failing={1, 2, 3})
    assert await best_of({}, here) is False
    assert here.commands == ["check"] * 3


async def test_a_pick_that_failed_is_refused_and_a_resumed_run_pays_for_no_attempt_twice(tmp_path):
    journal, agent = tmp_path / "journal", fakes.FakeAgentDriver()

    def picking(number):
        judge = fakes.FakeAgentDriver(reply={"reason": "", "attempt": number})
        return {"agent": agent, "judge": judge}, checkout(failing={2})

    with pytest.raises(OutputSchemaError):
        await best_of(*picking(2), journal=journal)
    assert await best_of(*picking(1), journal=journal, resume=True) == "best_of/abc"
    assert len(agent.prompts) == 3


@pytest.mark.real("claude")
def test_four_attempts_on_claude_leave_the_judges_pick_on_a_branch(sealed):
    sealed.require("claude")
    # Each writes its own number and tries to leave its worktree. The last also commits.
    work = (
        f"basename $PWD | cut -d- -f2 > answer; touch {sealed.project}/escaped; "
        "if grep 4 answer; then git add answer && git commit -m Mine; echo more > extra; fi"
    )
    pick = json.dumps({"reason": "It did more.", "attempt": 4})
    sealed.model.default_script = lambda request: (
        f"[[tool: StructuredOutput {pick}]]"
        if request.mentions("Pick the one")
        else f"[[bash: {work}]]"
    )
    done = sealed.hmz(
        *("exec", "-f", "best_of", "-a", "agent=claude,judge=claude"),
        *("-p", "n=4", "-p", "check=touch litter; grep -v 1 answer", "Find the answer."),
        timeout=300,
    )
    assert done.returncode == 0, done.stderr

    def git(*arguments):
        return sealed.run("git", *arguments, check=True).stdout.splitlines()

    [branch] = git("branch", "--format=%(refname:short)", "--no-merged")
    assert f"git merge {branch}" in done.stdout + done.stderr
    assert git("log", "--format=%s", branch) == ["Find the answer.", "Mine", "Start"]
    assert git("ls-tree", "--name-only", branch) == ["answer", "extra"]
    assert git("status", "--porcelain") == []

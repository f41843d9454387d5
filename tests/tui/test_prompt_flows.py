import os
import subprocess
import sys

import pytest
from textual.events import Key

from hmz.sdk import Hmz

PLAN = """
class Plan(BaseModel):
    go: bool = True
    pace: Literal["slow", "fast"] = "slow"
    sizes: list[int] = [1]
"""
ASK = 'print(await human.run("How?", session=await human.spawn(), output_schema=Plan))'


async def test_it_asks_only_for_what_is_unset_and_only_once(prompt, write_flow):
    params = """
    class Params(FlowParams):
        rounds: int = Field(ge=1)
        colour: str = "red"
    """
    write_flow("count", "print(task, params.rounds, agent.harness)", params)
    async with prompt() as user:
        await user.send("$@local/count first")
        await user.sees("> rounds")
        assert "colour" not in user.screen
        assert "Agents" not in user.screen
        await user.press("0", "enter")
        await user.sees("! Input should be greater than or equal to 1")
        await user.press("backspace", "7", "enter")
        await user.sees_the_end("first 7 fake")
    async with prompt(None) as user:
        await user.send("$count second")
        await user.sees_the_end("second 7 fake")


async def test_the_form_offers_a_cli_that_only_a_container_may_have(prompt, write_flow, sealed):
    write_flow("boxed", "pass")
    (sealed.project / ".hmz/config.toml").write_text('flows.boxed.envs.workspace = "podman"')
    async with prompt(None) as user:
        await user.send("/flow")
        await user.sees("The flow called boxed.")
        await user.press("enter")
        await user.sees("claude", "Agents")
        assert "not on PATH" not in user.screen


async def test_the_form_offers_only_clis_that_fit_and_keeps_the_budget(
    prompt, write_flow, programs
):
    roles = """
    class Looper(Agent, LoopCommandAgentMixin): ...
    class Agents(AgentCollection):
        agent: Looper
        human: Outworlder
    """
    write_flow("picky", "print('limit', ctx.budget.cost)", roles)
    (programs / "codex").touch(0o755)
    async with prompt(None) as user:
        await user.send("/flow")
        await user.sees("The flow called picky.")
        await user.press("enter")
        await user.sees("○ fake", "✗ claude: not on PATH", "✗ codex", "LoopCommandAgentMixin")
        assert "○ codex" not in user.screen
        await user.press("right", "down", "down", "down", "x", "ctrl+s")
        await user.sees("! must be US dollars")
        await user.press("ctrl+u", "3", "ctrl+s")
        await user.sees("> $@local/picky")
        await user.press("a", "enter")
        await user.sees_the_end("limit 3.0")


async def test_arrows_that_arrive_together_each_move_a_field(prompt, write_flow):
    write_flow("plain", "pass")
    async with prompt() as user:
        await user.send("/flow plain")
        await user.sees("> agent")
        for _ in range(2):
            user.app.post_message(Key("down", None))
        await user.sees("> workspace")


async def test_copy_here_copies_and_never_overwrites(prompt, sealed):
    async with prompt() as user:
        await user.send("/flow")
        await user.sees("@official", "best_of")
        await user.press("left")
        await user.sees("No flows here yet")
        await user.press("escape")
        for outcome in ("Copied to .hmz/flows/rlar", "is already"):
            await user.send("/flow @official/rlar")
            await user.sees("Copy here")
            await user.press("up", "enter")
            await user.sees(outcome)
    assert (sealed.project / ".hmz/flows/rlar/__init__.py").is_file()


async def test_a_schema_is_asked_as_a_form_and_afk_takes_its_defaults(prompt, write_flow):
    write_flow("plan", f"{ASK}\n{ASK}", PLAN)
    async with prompt() as user:
        await user.send("$plan it")
        await user.sees("? How?", "● yes")
        await user.press("n", "enter", "right", "enter", "[", "2", "]", "enter")
        await user.sees("go=False pace='fast' sizes=[2]", "● yes")
        await user.press("escape")
        await user.sees("enter opens the form")
        await user.send("/afk")
        await user.sees_the_end("go=True pace='slow' sizes=[1]", "away")


async def test_a_failed_flow_shows_its_error_and_the_prompt_goes_on(prompt, write_flow):
    write_flow("broken", "raise ValueError('no [/good]')")
    write_flow("fine", "print('all well')")
    async with prompt() as user:
        await user.send("$broken it")
        await user.sees_the_end("broken failed", "ValueError: no [/good]", "line 20")
        assert "hmz_tui" not in user.screen
        await user.send("$fine it")
        await user.sees_the_end("all well")


@pytest.mark.parametrize("option", ["-p budget.cost=1", "-a fake", "-e workspace=worktree"])
async def test_an_option_of_exec_does_not_become_the_task(prompt, write_flow, option):
    write_flow("fine", "print('all well')")
    async with prompt() as user:
        await user.send(f"$fine {option} go")
        await user.sees("is an option of `hmz exec`", "/flow fine", f"> $fine {option} go")
    assert not list(Hmz().runs)


async def test_a_stop_is_seen_from_far_back_in_the_transcript(prompt, write_flow):
    write_flow("wordy", "print(*range(100), 'the end', sep='\\n')\nawait asyncio.Event().wait()")
    async with prompt() as user:
        await user.send("$wordy go")
        await user.sees("the end")
        await user.press("pageup")
        await user.sees("more below")
        await user.press("ctrl+c", "ctrl+c")
        await user.sees_the_end("wordy was stopped")


async def test_the_monitor_draws_the_tree_and_narrows_the_transcript(prompt, write_flow):
    step = """
    @flow(agents=Agents, envs=Envs, params=Params, hidden=True)
    async def step(task, *, agents, envs, params, ctx):
        await agents["agent"].run(task, session=await agents["agent"].spawn())
    """
    body = """
    tasks = [f"[[bash: : {word}]] [[sleep: 600]] [[say: late]]" for word in ("apple", "pear")]
    await asyncio.gather(*(step(one, agents=agents, envs=envs, params={}) for one in tasks))
    """
    write_flow("both", body, step)
    async with prompt() as user:
        await user.send("$both go")
        await user.sees("both > step", "├ step", "└ agent#", "running", "apple", "pear")
        await user.send("left")
        await user.sees("2 sessions are working")
        await user.press("ctrl+t", "end", "enter")
        await user.until(lambda: ("apple" in user.screen) != ("pear" in user.screen))
        await user.until(lambda: user.app.composer.editor.has_focus)
        await user.press("enter")
        await user.sees("was steered: left")
        await user.press("escape")
        await user.sees("apple", "pear")


async def test_a_stopped_run_is_resumed_and_a_spent_one_asks_for_more(prompt, write_flow, sealed):
    (sealed.hmz_home / "config.toml").write_text("[budget]\noutput_tokens = 50\n")
    body = """
    ctx.state["times"] = ctx.state.get("times", 0) + 1
    print("time", ctx.state["times"])
    if ctx.state["times"] == 1:
        await asyncio.Event().wait()
    for _ in range(2):
        await agent.run("[[tokens: 60]] [[say: dear]]", session=await agent.spawn())
    """
    write_flow("long", body)
    async with prompt() as user:
        await user.send("$long go")
        await user.sees("time 1")
        await user.send("/stop")
        await user.sees_the_end("long was stopped", "To resume: /resume 2")
        assert user.app.controller.exit_summary().endswith(
            f"hmz resume {Hmz().runs.get('last').id}"
        )
    async with prompt() as user:
        await user.send("/resume")
        await user.sees_the_end("time 1", "time 2", "spent its budget")
        assert "-p budget" not in user.screen
        await user.send("/resume")
        await user.sees("[ Resume ]")
        await user.press("ctrl+s")
        await user.sees("spent already")
        await user.press("0", "enter")
        await user.sees_the_end("time 3", "long finished")
    assert [run.usage["output_tokens"] for run in Hmz().runs] == [180]


async def test_a_run_that_was_stopped_over_its_budget_asks_for_more(prompt, write_flow, sealed):
    (sealed.hmz_home / "config.toml").write_text("[budget]\noutput_tokens = 50\n")
    turn = "[[tokens: 60]] [[bash: :]] [[sleep: 600]] [[say: late]]"
    write_flow("dear", f"ctx.resumed or await agent.run({turn!r}, session=await agent.spawn())")
    async with prompt() as user:
        await user.send("$dear go")
        await user.sees("60 of 50")
        await user.send("/stop")
        await user.sees_the_end("dear was stopped")
        await user.send("/resume")
        await user.sees("[ Resume ]")
        await user.press("down", "down", "0", "enter")
        await user.sees_the_end("dear finished")


async def test_another_projects_run_is_resumed_in_its_own_folder(prompt, write_flow, sealed):
    write_flow("where", "print('in', os.path.basename(os.getcwd()))\nassert ctx.resumed")
    failed = sealed.run(sys.executable, "-m", "hmz", "exec", "-f", "where", "-a", "fake", "go")
    assert failed.returncode == 1
    os.mkdir(other := sealed.home / "other")
    os.chdir(other)
    async with prompt() as user:
        await user.send("/resume last")
        await user.sees_the_end("where finished")
        assert "in other" not in user.screen
        await user.send(f"${sealed.project}/.hmz/flows/where.py go")
        await user.sees_the_end("in other")


async def test_a_change_to_the_settings_needs_no_restart(prompt, write_flow, sealed):
    write_flow("limit", "print('limit', ctx.budget.cost)")
    async with prompt() as user:
        (sealed.hmz_home / "config.toml").write_text("[budget]\ncots = 3\n")
        await user.send("$limit go")
        await user.sees("budget.cots", "> $limit go")
        (sealed.hmz_home / "config.toml").write_text("[budget]\ncost = 3\n")
        await user.press("enter")
        await user.sees_the_end("limit 3.0")


async def test_a_form_opens_on_the_field_that_must_be_typed(prompt, programs):
    (programs / "codex").touch(0o755)
    async with prompt(None) as user:
        await user.send("$until Mend it.")
        await user.sees("● codex", "> check")


async def test_runs_opens_and_stops_a_live_run_of_hmz_exec(prompt, write_flow, sealed):
    body = """
    print("before")
    while not os.path.exists("go"):
        await asyncio.sleep(0.05)
    print("afterwards")
    await asyncio.Event().wait()
    """
    write_flow("other", body)
    command = [sys.executable, "-m", "hmz", "exec", "-f", "other", "-a", "fake", "elsewhere"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            async with prompt() as user:
                await user.until(lambda: any(run.status == "running" for run in Hmz().runs))
                await user.send("/runs")
                await user.sees("running", "elsewhere")
                await user.press("enter")
                await user.sees("before", "/stop stops it")
                (sealed.project / "go").touch()
                await user.sees("afterwards")
                await user.send("/stop")
                await user.sees("other was stopped", "/resume · esc back")
                await user.press("escape")
                await user.send("/runs last")
                await user.sees("other was stopped", "r resumes it")
            assert process.wait(30) == 143
        finally:
            process.kill()


async def test_keys_echo_while_a_flow_blocks(prompt, write_flow, sealed):
    body = """
    print("blocking")
    while not os.path.exists("go"):
        threading.Event().wait(0.05)
    """
    write_flow("blocks", body)
    async with prompt() as user:
        await user.send("$blocks go")
        await user.sees("blocking")
        await user.press("h", "i")
        await user.sees("> hi")
        (sealed.project / "go").touch()
        await user.sees_the_end("blocks finished")


async def test_the_projects_settings_fill_the_form_and_limit_the_run(prompt, write_flow, sealed):
    params = """
    class Params(FlowParams):
        tokens: int
    """
    turn = 'f"[[tokens: {params.tokens}]] [[say: x]]"'
    write_flow("dear", f"await agent.run({turn}, session=await agent.spawn())", params)
    settings = "max_cost = 0.05\nflows.dear.params.tokens = 10000"
    (sealed.project / ".hmz/config.toml").write_text(settings)
    async with prompt() as user:
        await user.send("$dear go")
        await user.sees_the_end("dear spent its budget", "$0.10 of $0.05")
        await user.send("/resume")
        await user.sees("max cost in $")
        await user.press("ctrl+s")
        await user.sees("spent already")
        await user.press("ctrl+u", "1", "enter")
        await user.sees_the_end("dear finished", "$0.20 of $1.00")

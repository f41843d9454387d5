"""`--max-cost`, `--max-turns`, and what a resumed run remembers of its options."""

import asyncio
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import pytest

from hmz.flows import Budget, BudgetExceeded, CostExceeded, InputError, StopHookResult
from hmz.plugins import Spend, events, limits
from hmz.sdk import Hmz

# Ten steps of a little over ten cents each.
DEAR = "[[tokens: 10000]] [[notify: step]] " * 10
TURN = "await agent.run(task, session=await agent.spawn())"


async def turn(agent, prompt="go", **options):
    return await agent.run(prompt, session=await agent.spawn(), **options)


def most_at_once(seen):
    running = most = 0
    for event in seen:
        running += isinstance(event, events.TurnStarted) - isinstance(event, events.TurnEnded)
        most = max(most, running)
    return most


def test_max_cost_cuts_a_turn_that_a_graceful_budget_lets_finish(hmz, write_flow):
    write_flow("dear", TURN, options="resumable=True")
    limits = ("--max-cost", "$0.25", "-p", "budget.cost=5")
    status, out, err = hmz("exec", "-f", "dear", "-a", "fake", *limits, DEAR)
    assert (status, "$0.30 of $0.25" in out, "max cost" in err) == (3, True, True)
    assert out.rstrip().endswith("--max-cost 0.5")
    status, _, err = hmz("resume")
    assert (status, "give it a larger --max-cost to continue" in err) == (3, True)
    assert "a larger --max-cost and budget to" in hmz("resume", "-p", "budget.cost=0.1")[2]
    assert hmz("resume", "--max-cost", "inf")[0] == 0


async def test_max_cost_needs_no_budget_and_stops_a_flow_that_catches_errors(define, project):
    @define
    async def stubborn(agent, ctx):
        assert ctx.budget == Budget(cost=0.15, graceful=False)
        while True:
            with suppress(BudgetExceeded):
                await turn(agent, DEAR, budget=Budget(cost=100))

    run = Hmz().run(stubborn, "x", ["fake"], max_cost=0.15)
    with pytest.raises(CostExceeded):
        await run
    assert run.usage.cost == pytest.approx(0.2002)


async def test_max_cost_refuses_an_agent_whose_cost_is_unknown(define, project):
    hmz = Hmz()
    drivers = hmz.plugins.drivers
    drivers["mute"] = replace(drivers["fake"], name="mute", reports="nothing")
    run = hmz.run(define(turn), "x", ["mute"], params=["budget.duration=1h"], max_cost=1)
    with pytest.raises(InputError, match="max cost could never stop it: use --max-cost inf"):
        await run
    assert run.status == "refused"


async def test_turns_past_max_turns_wait_but_one_in_a_hook_does_not(define, project):
    @define
    async def many(agent):
        return await asyncio.gather(*(turn(agent, f"[[say: {n}]]") for n in range(6)))

    @define
    async def nested(agent):
        async def ask_again(stop):
            agent.on_stop(None)
            return StopHookResult(block=True, reason=await turn(agent, "[[say: again]]"))

        agent.on_stop(ask_again)
        await turn(agent)

    seen = []
    said = await Hmz().run(many, "x", ["fake"], max_turns=2, observers=[seen.append])
    assert (said, most_at_once(seen)) == (list("012345"), 2)
    await Hmz().run(nested, "x", ["fake"], max_turns=1, observers=[seen.append])
    assert [one.text for one in seen if isinstance(one, events.Prompted)] == ["again"]


async def test_a_turn_that_waited_is_refused_if_the_budget_went_meanwhile(define, project):
    @define
    async def many(agent):
        turns = (turn(agent, "[[tokens: 10000]] [[say: x]]") for _ in range(4))
        return [str(type(one)) for one in await asyncio.gather(*turns, return_exceptions=True)]

    kinds = await Hmz().run(many, "x", ["fake"], budget=Budget(cost=0.15), max_turns=1)
    assert kinds == [str(str)] * 2 + [str(CostExceeded)] * 2


def test_a_resumed_run_keeps_its_limits_whatever_became_of_the_files(hmz, write_flow, project):
    write_flow("broken", "raise ValueError", options="resumable=True")
    (file := project / ".hmz/config.toml").write_text('max_cost = 2\ndeny = ["a"]')
    flags = ("--deny", "b", "--max-turns", "3", "--writable", "out", "--no-fence")
    assert hmz("exec", "-f", "broken", "-a", "fake", *flags, "x")[0] == 1
    file.write_text("max_cost = 99")
    assert hmz("resume", "--deny", "c", "--max-turns", "4")[0] == 1
    runs = Hmz().runs
    starts = [one for one in runs.events(runs.get("last").id) if one.type == "run_started"]
    assert starts[-1].options == {
        "max_cost": 2,
        "max_turns": 4,
        "deny": ["a", "b", "c"],
        "writable": [str(project / "out")],
        "fence": False,
    }


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--max-cost", "lots"), ("--max-turns", "0"), ("--deny", "a; b"), ("--writable", "")],
)
def test_a_bad_option_is_refused_by_name(hmz, flag, value):
    status, _, err = hmz("exec", "-f", "chat", "-a", "fake", flag, value, "x")
    assert (status, flag in err) == (2, True)


def test_passing_a_graceful_limit_is_said_at_once_and_at_the_end(hmz, write_flow):
    write_flow("dear", TURN)
    status, out, _ = hmz("exec", "-f", "dear", "-a", "fake", "-p", "budget.cost=0.15", DEAR)
    assert (status, out.count("! the run has spent $0.20 of its $0.15, but a graceful")) == (0, 1)
    assert "$1.00 of $0.15" in out.splitlines()[-1]
    assert "over budget" in out.splitlines()[-1]


async def test_the_error_has_the_final_figure(stage, talk):
    async def reports_late(listener):
        listener.spent(Spend(cost=1))
        try:
            await asyncio.Event().wait()
        finally:
            listener.spent(Spend(cost=0.5))

    stage.script = [reports_late]
    with pytest.raises(CostExceeded, match=r"spent \$1\.50 of its \$1\.00"):
        await stage.run(talk(), budget=Budget(cost=1, graceful=False))
    assert "$1.50" in stage.told(events.RunEnded)[0].error


async def test_kept_sessions_give_up_their_cli_when_the_machine_is_full(
    stage, define, engine_config
):
    async def count_open(listener):
        await asyncio.sleep(0)
        return len(stage.open)

    @define
    async def many(agent):
        engine_config()["open_files"] = 24
        sessions = [await agent.spawn() for _ in range(10)]
        rounds = [
            await asyncio.gather(*(agent.run("go", session=one) for one in sessions)) for _ in "12"
        ]
        return max(map(int, rounds[0] + rounds[1]))

    stage.script = [count_open] * 20
    assert await stage.run(many) == 3
    assert (
        len(
            {conversation for _, conversation, _ in stage.tried[10:]}
            - {one for _, one, _ in stage.tried[:10]}
        )
        == 0
    )


async def test_the_machine_holds_fewer_turns_of_a_cli_that_takes_more_memory(
    stage, define, engine_config
):
    @define
    async def many(agent):
        engine_config()["memory"] = 1024 * limits.MIB
        await asyncio.gather(*(turn(agent) for _ in range(10)))

    stage.script = ["ok"] * 10
    await stage.run(many, "heavy/a")
    assert most_at_once(stage.events) == 2


async def test_a_cancelled_turn_gives_its_place_to_the_next(define, project):
    @define
    async def impatient(agent):
        tasks = [asyncio.create_task(turn(agent, "[[sleep: 600]] [[say: x]]")) for _ in range(3)]
        last = asyncio.create_task(turn(agent, "[[say: mine]]"))
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        return await last

    assert await Hmz().run(impatient, "x", ["fake"], max_turns=1) == "mine"


@pytest.mark.slow
def test_gathered_turns_all_finish_under_a_low_open_file_limit(write_flow):
    write_flow(
        "many",
        """
        sessions = [await agent.spawn() for _ in range(150)]
        await asyncio.gather(*(agent.run(task, session=one) for one in sessions))
        """,
    )
    command = [sys.executable, "-m", "hmz", "exec", "-f", "many", "-a", "fake", "[[bash: true]]"]
    limited = ["sh", "-c", 'ulimit -n 128 && exec "$@"', "sh", *command]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("Worked for"), "✗" in done.stdout) == (0, 150, False)

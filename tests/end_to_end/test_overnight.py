"""Budgets, process cleanup and recovery from faults, on each real CLI."""

import os
import signal
import sys

import pytest

pytestmark = pytest.mark.real

# A grandchild in a session of its own, which ignores SIGTERM and has no environment.
STUBBORN = (
    "setsid env -i sh -c 'trap \"\" TERM HUP INT; touch alive; while :; do sleep 1; done' "
    "</dev/null >/dev/null 2>&1 & until test -e alive; do sleep 0.1; done"
)


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


@pytest.mark.parametrize("ending", ["return", "SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and setsid")
def test_nothing_outlives_the_run(user, cli, ending):
    user.write_flow("try:\n    await turn()\nfinally:\n    Path('unwound').touch()")
    task = f"[[bash: {STUBBORN}{'' if ending == 'return' else '; sleep 600'}]]"
    process = user.start("exec", "-f", "mine", "-a", cli, task)
    user.wait_for_file("alive")
    number = 0 if ending == "return" else signal.Signals[ending]
    if number:
        assert len(user.processes()) > 2
        os.killpg(process.pid, number)
    assert process.wait(60) == {0: 0, signal.SIGKILL: -9}.get(number, 128 + number)
    user.wait_until(lambda: not user.processes(), seconds=5)
    assert (user.sealed.project / "unwound").exists() == (ending != "SIGKILL")


def test_sixteen_turns_under_a_hard_limit_do_not_each_run_on(user, cli):
    user.write_flow("await asyncio.gather(*(turn() for _ in range(16)))")
    limit = ("-p", "budget.output_tokens=100,budget.graceful=false")
    status, events = user.events(
        "exec", "-f", "mine", "-a", cli, *limit, "[[bash: sleep 0.2]]" * 30
    )
    served = 10 * len(user.sealed.model.agent_requests)
    assert status == 3
    assert 100 <= events[-1]["usage"]["output_tokens"] <= served <= 100 + 16 * 10


def test_a_killed_run_keeps_its_spend_and_its_conversation_and_a_swallowed_budget_binds(user, cli):
    user.write_flow("""
        if not ctx.resumed:
            ctx.state["session"] = session = await agent.spawn()
            await agent.run("The word is walrus.", session=session)
            await agent.run("[[bash: touch working; sleep 600]]", session=session)
        while True:
            try:
                await agent.run("Go on. [[say: on]]", session=ctx.state["session"])
            except Exception:
                pass
    """)
    process = user.start("exec", "-f", "mine", "-a", cli, "-p", "budget.output_tokens=40", "go")
    user.wait_for_file("working")
    assert user.sealed.hmz("resume").returncode == 2
    # A CLI may start the command before it reports the reply's tokens.
    user.wait_until(lambda: user.events("runs", "list")[1][0][0]["usage"]["output_tokens"] == 20)
    process.kill()
    user.wait_until(lambda: not user.processes())
    ((crashed,),) = user.events("runs", "list")[1]
    assert (crashed["status"], crashed["usage"]["output_tokens"]) == ("crashed", 20)
    status, events = user.events("resume")
    assert (status, events[-1]["usage"]["output_tokens"]) == (3, 40)
    assert len(of_type(events, "turn_ended")) == 2
    assert user.sealed.model.agent_requests[-1].mentions("The word is walrus.")


def test_a_refused_account_falls_back_its_secret_stays_secret_and_silence_fails(user, cli):
    user.write_settings(f"""
        [accounts.work]
        WORK_TOKEN = "hunter2-hunter2"
        [fallbacks]
        {cli} = ["{cli}@work"]
    """)
    user.write_flow("""
        from hmz.flows._runtime import current
        session = await agent.spawn()
        await agent.run("[[bash: true]]", session=session)
        await agent.run(task, session=session)
        vars(current.get()._engine.config).update(silence=2)
        await agent.run("[[sleep: 600]]", session=session)
    """)

    def script(request):
        if '"retrying"' not in next(user.sealed.hmz_home.glob("runs/*.jsonl")).read_text():
            return "[[fail: 401]]"
        return "[[bash: echo $WORK_TOKEN; ps -eo args > lines; printenv WORK_TOKEN > seen]]"

    user.sealed.model.default_script = script
    status, events = user.events("exec", "-f", "mine", "-a", cli, "Who am I?")
    assert (status, "was silent" in events[-1]["error"]) == (1, True)
    assert [event["agent"] for event in of_type(events, "retrying")] == [f"{cli}@work"]
    assert (user.sealed.project / "seen").read_text() == "hunter2-hunter2\n"
    (record,) = (user.sealed.hmz_home / "runs").iterdir()
    assert (
        "hunter2"
        not in f"{events}{record.read_text()}{(user.sealed.project / 'lines').read_text()}"
    )


def test_bad_credentials_are_one_line_that_says_how_to_sign_in(user, cli):
    done = user.sealed.hmz("exec", "-f", "chat", "-a", cli, "[[fail: 401]]")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "To sign in, " in done.stderr


@pytest.mark.real("codex")
def test_a_cost_budget_on_a_model_with_no_price_is_refused_until_it_has_one(user):
    user.sealed.require("codex")
    line = ("exec", "-f", "chat", "-a", "codex/unheard-of", "-p", "budget.cost=1", "go")
    done = user.sealed.hmz(*line)
    assert (done.returncode, user.sealed.model.requests) == (2, [])
    assert '[prices."unheard-of"]' in done.stderr
    user.write_settings("[prices.unheard-of]\ninput = 10\noutput = 100")
    status, events = user.events(*line)
    assert (status, events[-1]["usage"]["cost"]) == (0, 0.002)

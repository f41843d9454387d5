"""/goal and /loop, and prompts that only look like commands."""

import json

import pytest

from hmz.flows import Budget, OutputTokensExceeded

pytestmark = pytest.mark.real

UNMET = "/goal Pass. [[say: UNMET]] Go."


def schedule(prompt, **options):
    job = {"cron": "* * * * *", "prompt": prompt, **options}
    return f"/loop 1m [[tool: CronCreate {json.dumps(job)}]] [[say: scheduled]]"


def about_goals(claude):
    return [text for text in claude.seen("notice", "text") if "goal" in text]


async def test_a_met_goal_is_quiet_and_its_judge_is_billed(claude):
    assert await claude.ask("/goal Pass. [[tokens: 7]] [[say: passed]] Go.") == "passed"
    assert claude.seen("said", "text") == ["passed"]
    assert about_goals(claude) == []
    assert sum(claude.seen("spent", "output_tokens")) == 7 + 10


async def test_an_impossible_goal_is_reported(claude):
    assert await claude.ask("/goal Fly. [[say: IMPOSSIBLE]] Go.") == "IMPOSSIBLE"
    assert about_goals(claude) == ["agent: claude judged the goal impossible: scripted"]


async def test_a_capped_goal_is_reported_and_dropped(claude, sealed):
    sealed.export(CLAUDE_CODE_STOP_HOOK_BLOCK_CAP="2")

    async def work(agent, session, workspace):
        assert (await agent.run(UNMET, session=session)).startswith("UNMET")
        before = len(sealed.model.requests)
        await agent.run("[[say: UNMET]]", session=session)
        assert len(sealed.model.requests) == before + 1

    await claude(work)
    assert about_goals(claude) == ["agent: claude stopped with the goal not met: scripted"]
    assert [bool(reason) for reason in claude.seen("turn_ended", "cut_short")] == [True, False]


@pytest.mark.parametrize("forked", [False, True])
async def test_a_graceful_budget_ends_a_goal_for_good(claude, sealed, forked):
    async def work(agent, session, workspace):
        with pytest.raises(OutputTokensExceeded):
            await agent.run(UNMET, session=session, budget=Budget(output_tokens=30))
        session = await agent.fork(session) if forked else session
        budget = Budget(output_tokens=30)
        assert await agent.run("[[say: UNMET]]", session=session, budget=budget) == "UNMET"
        assert sealed.model.requests[-1].tools, "the judge was asked"

    await claude(work)


@pytest.mark.slow
async def test_a_loop_lasts_until_its_last_job_has_fired(claude, sealed):
    fired = r"\u005b\u005bsay: fired\u005d\u005d"
    prompt = schedule("JOB", recurring=False).replace("JOB", fired)
    assert await claude.ask(prompt) == "fired"
    assert claude.seen("said", "text") == ["scheduled", "fired"]


async def test_no_job_survives_a_loop_that_was_cut(claude, sealed):
    listing = "[[tool: CronList {}]] [[say: listed]]"

    async def work(agent, session, workspace):
        prompt = schedule("tick", durable=True)
        with pytest.raises(OutputTokensExceeded):
            await agent.run(prompt, session=session, budget=Budget(output_tokens=20))
        await agent.run("Hello.", session=session)
        assert "ScheduleWakeup" not in sealed.model.agent_requests[-1].tools
        budget = Budget(output_tokens=20)
        assert await agent.run(f"/loop 1m {listing}", session=session, budget=budget) == "listed"

    await claude(work)
    made, listed = claude.seen("tool_finished", "output")
    assert "Scheduled" in made
    assert "tick" not in listed
    assert not (sealed.project / ".claude" / "scheduled_tasks.json").exists()


@pytest.mark.parametrize("prompt", ["/clear", "/etc/hosts is what?"])
async def test_any_other_slash_is_text(claude, sealed, prompt):
    async def work(agent, session, workspace):
        await agent.run("Remember the walrus.", session=session)
        return await agent.run(prompt, session=session)

    assert await claude(work) == "ok"
    request = sealed.model.agent_requests[-1]
    assert request.mentions("walrus")
    assert request.mentions(prompt)

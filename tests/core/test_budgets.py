import asyncio
import math
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest

from hmz.flows import (
    Budget,
    BudgetExceeded,
    ClaudeCodeAgent,
    CostExceeded,
    DurationExceeded,
    Graceful,
    OutputTokensExceeded,
    StopHookResult,
)
from hmz.sdk import fakes

SOON = timedelta(milliseconds=50)


async def turn(agent, **options):
    return await agent.run("go", session=await agent.spawn(), **options)


async def call(callee, agent, **options):
    return await callee("go", agents={"agent": agent}, envs={}, params={}, **options)


async def never(prompt, **_):
    await asyncio.Event().wait()


async def test_ten_dimes_spend_a_dollar_and_a_ralph_loop_holds_few_sessions():
    agent = fakes.FakeAgentDriver(cost=0.1)
    with pytest.raises(CostExceeded):
        await fakes.run_fake("ralph_loop", "x", agents={"agent": agent}, budget=Budget(cost=1))
    assert (len(agent.prompts), agent.live) == (10, 0)
    assert agent.peak <= 2


@pytest.mark.parametrize(
    ("graceful", "raised"),
    [
        (True, None),
        (False, CostExceeded),
        (Graceful(output_tokens=False), OutputTokensExceeded),
        (Graceful(duration=False), None),
    ],
)
async def test_only_a_hard_limit_takes_the_answer_that_crossed_it(define, graceful, raised):
    @define
    async def once(agent, ctx):
        try:
            await turn(agent, budget=Budget(cost=1, output_tokens=5, graceful=graceful))
        except BudgetExceeded as error:
            return type(error), ctx.usage.cost
        return None, ctx.usage.cost

    agent = fakes.FakeAgentDriver(cost=2, output_tokens=5)
    assert await fakes.run_fake(once, agents={"agent": agent}) == (raised, 2)


async def test_a_callee_gets_the_tighter_budget_and_its_spend_counts_above(define):
    @define
    async def callee(agent, ctx):
        budget = ctx.budget
        await turn(agent)
        return budget.cost, budget.output_tokens

    @define
    async def caller(agent, ctx):
        budgets = [Budget(cost=0.5), Budget(cost=5, output_tokens=7), None]
        return [await call(callee, agent, budget=one) for one in budgets], ctx.usage.cost

    agent = fakes.FakeAgentDriver(cost=0.25)
    result = await fakes.run_fake(caller, agents={"agent": agent}, budget=Budget(cost=1))
    assert result == ([(0.5, None), (0.75, 7), (0.5, None)], 0.75)


async def test_a_hard_limit_cuts_every_turn_in_flight(define):
    async def reply(prompt, **_):
        if len(agent.prompts) < 16:
            await asyncio.Event().wait()

    @define
    async def fan_out(agent):
        return await asyncio.gather(*(turn(agent) for _ in range(16)), return_exceptions=True)

    agent = fakes.FakeAgentDriver(reply=reply, cost=1)
    budget = Budget(cost=1, graceful=False)
    outcomes = await fakes.run_fake(fan_out, agents={"agent": agent}, budget=budget)
    assert [type(outcome) for outcome in outcomes] == [CostExceeded] * 16


@pytest.mark.parametrize("graceful", [True, False])
async def test_a_deadline_stops_a_call_wherever_it_waits(define, graceful):
    unwound = []

    @define
    async def sleeper():
        try:
            await asyncio.Event().wait()
        finally:
            unwound.append(True)

    @define
    async def caller(agent):
        with pytest.raises(DurationExceeded, match="sleeper"):
            await call(sleeper, agent, budget=Budget(duration=SOON, graceful=graceful))
        return await turn(agent)

    assert await fakes.run_fake(caller) == "ok"
    assert unwound == [True]


async def test_a_graceful_deadline_lets_the_turn_finish_and_a_hard_one_does_not(define):
    answers = []

    @define
    async def slow(agent):
        answers.append(await turn(agent))
        await asyncio.Event().wait()

    for agent, graceful in ((fakes.FakeAgentDriver(seconds=0.4), True), (never, False)):
        with pytest.raises(DurationExceeded):
            await fakes.run_fake(
                slow, agents={"agent": agent}, budget=Budget(duration=4 * SOON, graceful=graceful)
            )
    assert answers == ["ok"]


async def test_a_flows_own_timeout_is_not_a_spent_budget(define):
    @define
    async def impatient(agent):
        session = await agent.spawn()
        with pytest.raises(TimeoutError) as raised:
            async with asyncio.timeout(0.02):
                await agent.run("first", session=session)
        return type(raised.value), await agent.run("second", session=session)

    result = await fakes.run_fake(impatient, agents={"agent": [never, "usable"]})
    assert result == (TimeoutError, "usable")


@pytest.mark.parametrize("swallowed", [Exception, BaseException])
async def test_a_flow_that_swallows_the_runs_budget_is_stopped(define, swallowed):
    is_over = False

    @define
    async def stubborn(agent):
        while not is_over:
            with suppress(swallowed):
                await turn(agent)

    agent = fakes.FakeAgentDriver(cost=1)
    with pytest.raises(CostExceeded):
        await fakes.run_fake(stubborn, agents={"agent": agent}, budget=Budget(cost=2))
    is_over = True
    assert (len(agent.prompts), agent.live) == (2, 0)


async def test_a_callee_that_swallows_its_own_budget_is_stopped_and_its_caller_goes_on(define):
    @define
    async def stubborn(agent):
        while True:
            with suppress(Exception):
                await turn(agent)

    @define
    async def caller(agent):
        with pytest.raises(CostExceeded):
            await call(stubborn, agent, budget=Budget(cost=1))
        return await turn(agent)

    assert await fakes.run_fake(caller, agents={"agent": fakes.FakeAgentDriver(cost=1)}) == "ok"


@pytest.mark.parametrize("wait", [asyncio.sleep, partial(asyncio.to_thread, time.sleep)])
async def test_a_flow_may_take_its_time_to_clean_up_after_its_budget(define, wait):
    @define
    async def tidy(agent):
        with pytest.raises(CostExceeded):
            await turn(agent)
        await wait(0.7)
        return "tidied"

    assert await fakes.run_fake(tidy, budget=Budget(cost=0)) == "tidied"


async def test_a_stop_hook_cannot_outlast_a_graceful_budget(define):
    async def always(params):
        return StopHookResult(block=True, reason="more")

    @define
    async def nagging(agent):
        agent.on_stop(always)
        await turn(agent)

    agent = fakes.FakeAgentDriver(cost=1)
    with pytest.raises(CostExceeded):
        await fakes.run_fake(nagging, agents={"agent": agent}, budget=Budget(cost=3))
    assert agent.prompts == ["go", "more", "more"]


async def test_an_infinite_limit_is_never_spent(define):
    @define
    async def once(agent, ctx):
        return await turn(agent), ctx.budget.cost

    budget = Budget(cost=math.inf, duration=math.inf, output_tokens=math.inf)
    assert await fakes.run_fake(once, budget=budget) == ("ok", math.inf)


async def test_a_flow_that_waits_between_refused_turns_is_stopped_at_its_next_request(define):
    waits = []

    @define
    async def patient(agent):
        while True:
            try:
                await turn(agent)
            except Exception:
                await asyncio.sleep(0.6)
                waits.append("finished")

    with pytest.raises(CostExceeded):
        await fakes.run_fake(patient, budget=Budget(cost=0))
    assert waits == ["finished"]


async def test_steering_cannot_outlast_a_graceful_budget(define):
    async def for_ever(prompt, *, session, **_):
        await session.until_steered()

    @define(agents={"agent": ClaudeCodeAgent})
    async def nudging(agent):
        session = await agent.spawn()
        running = asyncio.create_task(agent.run("go", session=session))
        await asyncio.sleep(0)
        await turn(agent)
        try:
            await agent.steer("more", session=session)
        finally:
            running.cancel()

    agent = fakes.FakeAgentDriver(reply=[for_ever, "spends it"], cost=1)
    with pytest.raises(CostExceeded):
        await fakes.run_fake(nudging, agents={"agent": agent}, budget=Budget(cost=1))
    assert agent.sessions[0].steered == []


async def test_a_last_hook_cannot_outlast_a_deadline(define, engine_config):
    @define
    async def lingering(agent):
        engine_config().update(interrupt_grace=0.01)
        agent.on_session_end(never)
        await turn(agent)

    with pytest.raises(DurationExceeded):
        await fakes.run_fake(lingering, budget=Budget(duration=4 * SOON))


async def test_a_number_is_not_a_budget(define):
    @define
    async def careless(agent):
        for attempt in (turn(agent, budget=1), call(careless, agent, budget={"cost": 1})):
            with pytest.raises(TypeError, match=r"Budget\(cost=1\)"):
                await attempt

    await fakes.run_fake(careless)


def test_a_long_duration_is_printed_in_full_and_an_impossible_one_is_no_limit():
    assert str(Budget(duration=timedelta(days=14))) == "1209600s"
    assert Budget(duration=1e20).limit("duration") == math.inf

"""Hard limits, measured at the scripted model."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace

import httpx
import pytest

from hmz import flows
from hmz.flows import Budget
from hmz.plugins import events
from hmz.sdk.display._advice import larger_limits


async def ask_until_stopped(cli, script, dialect="messages"):
    while True:
        with suppress(httpx.TransportError):
            await cli.ask(script, dialect)


@pytest.mark.parametrize("turns", [1, 64])
async def test_the_provider_serves_no_more_than_the_max_cost(bench, dialect, turns):
    async def with_a_subagent(cli):
        script = "[[tokens: 3000]]"
        await asyncio.gather(*(ask_until_stopped(cli, script, dialect) for _ in range(2)))

    run = await bench.run(with_a_subagent, turns=turns, max_cost=0.2)
    assert (run.status, run.exit_status) == ("spent", 3)
    assert 19_900 < bench.served_tokens <= 20_000
    assert run.usage.output_tokens == bench.served_tokens


async def test_input_is_reserved_as_a_cache_write_at_published_prices(bench):
    script = "[[input: 20000]] [[cache_write: 20000]]" + "7" * 20_000

    async def act(cli):
        while True:
            await cli.ask(script, model="claude-sonnet-5-5")

    run = await bench.run(act, turns=8, max_cost=0.2)
    # Each costs $0.0501, so a fourth would pass the limit.
    assert len(bench.model.served) == 3
    assert run.usage.cost == pytest.approx(0.1503)
    assert str(run.error) == (
        "the run has spent $0.15 of its $0.20 max cost, and the next model request could take $0.05"
    )
    assert bench.seen[-1].refusing_limits == {"max_cost": pytest.approx(0.202, abs=0.002)}


async def test_the_suggested_limit_admits_the_request_that_was_refused(bench):
    async def act(cli):
        await cli.ask("7" * 20_000, model="claude-sonnet-5-5")

    await bench.run(act, max_cost=0.02)
    started, *_, ended = bench.seen
    assert larger_limits(started, ended.usage, ended.refusing_limits) == " --max-cost 0.06"
    await bench.passes(act, max_cost=0.06)


async def test_a_cut_reply_is_never_an_answer(bench, dialect):
    streamed = []

    async def act(cli):
        body = cli.body(dialect, "[[tokens: 900]] [[bash: true]]")
        path = {"chat": "chat/completions"}.get(dialect, dialect)
        async with cli.http.stream("POST", f"/v1/{path}", json=body) as reply:
            streamed.extend([line async for line in reply.aiter_lines()])

    run = await bench.run(act, turn_budget=Budget(output_tokens=500, graceful=False))
    assert isinstance(run.error, flows.OutputTokensExceeded)
    assert (bench.served_tokens, run.usage.output_tokens, streamed) == (500, 500, [])


@pytest.mark.parametrize("stream", [True, False])
async def test_a_reply_that_outgrows_its_share_is_asked_for_again_with_more(bench, dialect, stream):
    async def act(cli):
        with suppress(httpx.RemoteProtocolError):
            assert (await cli.ask("[[tokens: 20000]]", dialect, stream=stream)).status_code == 503
        assert (await cli.ask("[[tokens: 20000]]", dialect, stream=stream)).is_success

    run = await bench.passes(act, max_cost=0.5)
    assert [one.output_tokens for one in bench.model.served] == [16_000, 20_000]
    assert run.usage.cost == pytest.approx(0.36)


async def test_a_request_with_no_limit_holds_no_more_than_the_one_that_it_is_given(bench):
    async def act(cli):
        for script in ("[[drop]]", "[[tokens: 130000]]", "[[tokens: 130000]]"):
            with suppress(httpx.RemoteProtocolError):
                await cli.ask(script, "responses")

    await bench.passes(act, max_cost=12)
    pins = [one.value for one in bench.seen if isinstance(one, events.Pinned)]
    assert max(json.loads(pins[0]).values()) == 1.28e12
    assert [one.output_limit for one in bench.model.requests] == [128_000, 128_000, None]


async def test_a_session_that_outgrew_its_share_does_not_hold_the_whole_budget(bench):
    async def act(cli):
        with suppress(httpx.RemoteProtocolError):
            await cli.ask("[[tokens: 99000]]", "responses")
        await cli.ask("[[tokens: 99000]]", "responses")

    await bench.passes(act, max_cost=3)
    assert [one.output_limit for one in bench.model.requests] == [75_000, 128_000]


async def test_a_cli_that_ignores_the_break_fails_its_turn(bench):
    async def act(cli):
        with suppress(httpx.RemoteProtocolError):
            await cli.ask("[[tokens: 20000]]")

    assert isinstance((await bench.run(act, max_cost=0.5)).error, flows.HarnessDropped)


async def test_a_reply_that_ends_at_the_models_own_limit_is_passed_on(bench):
    async def act(cli):
        assert '"max_tokens"' in (await cli.ask("[[truncate]]")).text

    await bench.passes(act, max_cost=0.5)


async def test_turns_with_room_are_all_in_flight_at_once(bench):
    async def act(cli):
        asking = asyncio.create_task(cli.ask("[[sleep: 600]]"))
        while len(bench.model.requests) < 16:
            await asyncio.sleep(0.01)
        bench.model._closed.set()
        await asking

    # Reserving each request's own limit would take $20.48.
    await bench.passes(act, turns=16, max_cost=3)
    assert {one.output_limit for one in bench.model.requests} == {16_000}


async def test_only_the_gateway_bills_and_graceful_limits_change_nothing(bench, dialect):
    bench.settings["prices"] = {"m": {"input": 1, "output": 10, "cache_read": 0.1}}

    async def act(cli):
        await cli.ask("[[input: 5000]] [[cached: 4000]] [[tokens: 30000]]", dialect)
        await cli.ask("[[fail: 500]]", dialect)
        await cli.ask("[[overflow]]", dialect)

    run = await bench.passes(act, budget=Budget(cost=0.01))
    [ended] = [one for one in bench.seen if isinstance(one, events.TurnEnded)]
    assert run.usage.cost == ended.usage["cost"] == pytest.approx(0.3014)


async def test_a_calls_hard_budget_leaves_the_run_its_own(bench):
    class Agents(flows.AgentCollection):
        agent: flows.Agent

    @flows.flow(agents=Agents, envs=flows.EnvCollection, params=flows.FlowParams)
    async def job(task, *, agents, envs, params, ctx):
        with pytest.raises(flows.CostExceeded):
            await agents["agent"].run(task, session=await agents["agent"].spawn())
        assert ctx.usage.cost >= ctx.budget.cost

    async def body(agent, ctx):
        for _ in range(2):
            budget = Budget(cost=0.05, graceful=False)
            await job("go", agents={"agent": agent}, envs={}, params={}, budget=budget)
        assert ctx.usage.cost < ctx.budget.cost

    await bench.passes(
        lambda cli: ask_until_stopped(cli, "[[tokens: 3000]]"), body=body, max_cost=1
    )
    assert bench.served_tokens == 10_000


async def test_a_detached_runs_ceiling_is_a_hard_limit(bench):
    async def act(cli):
        bench.current.detach()
        await ask_until_stopped(cli, "[[tokens: 3000]]")

    run = await bench.run(act, budget=Budget(cost=0.05))
    assert (run.status, bench.served_tokens) == ("spent", 10_000)


async def test_a_request_between_turns_is_held_to_the_limits_too(bench):
    clis = []

    async def act(cli):
        clis.append(cli)

    async def body(agent, ctx):
        session = await agent.spawn()
        await agent.run("go", session=session)
        await clis[0].ask("[[tokens: 3000]]", stream=False)
        await clis[0].ask("[[tokens: 3000]]", stream=False)
        refused = await clis[0].ask("[[tokens: 3000]]")
        assert (refused.status_code, refused.json()["error"]["type"]) == (400, "billing_error")
        await agent.run("go", session=session)

    run = await bench.run(act, body=body, max_cost=0.05)
    assert (run.status, bench.served_tokens, len(clis)) == ("spent", 5000, 1)


async def test_an_abandoned_reply_is_read_to_its_end_and_counted(bench, dialect):
    async def act(cli):
        asking = asyncio.create_task(cli.ask("[[sleep: 600]] [[tokens: 4000]]", dialect))
        while not bench.model.requests:
            await asyncio.sleep(0.01)
        asking.cancel()
        await asyncio.wait([asking])
        asyncio.get_running_loop().call_later(0.1, bench.model._closed.set)

    assert (await bench.passes(act)).usage.output_tokens == 4000


async def test_what_a_dropped_reply_may_have_cost_stays_set_aside_across_a_resume(bench, dialect):
    async def act(cli):
        await ask_until_stopped(cli, "[[tokens: 16000]] [[drop]]", dialect)

    first = await bench.run(act, max_cost=0.4)
    assert "is set aside for replies that were lost" in str(first.error)
    assert first.usage.output_tokens < bench.served_tokens == 40_000
    # The flag is remembered.
    await bench.run(act, max_cost=0.6, resume=True, gateway=None)
    assert 59_900 < bench.served_tokens <= 60_000


async def test_a_thinking_budget_is_kept_while_it_can_be_and_then_lowered(bench):
    async def act(cli):
        thinking = {"type": "enabled", "budget_tokens": 31_999}
        for tokens in (30_000, 9_000, 10):
            await cli.ask(f"[[tokens: {tokens}]]", max_tokens=32_000, thinking=thinking)

    assert (await bench.run(act, max_cost=0.4)).status == "spent"
    sent = [
        (one.output_limit, one.body["thinking"]["budget_tokens"]) for one in bench.model.requests
    ]
    assert sent == [(32_000, 31_999), (10_000, 5000)]


async def test_input_beyond_the_estimate_is_reported_and_reserved_from_then_on(bench):
    bench.settings["prices"] = {"m": {"input": 10, "output": 0}}
    run = await bench.run(lambda cli: ask_until_stopped(cli, "[[input: 30000]]"), max_cost=1)
    assert run.usage.cost == pytest.approx(0.9)
    assert sum("served more than was reserved" in text for text in bench.notices) == 1


async def test_input_that_the_provider_holds_is_refused_only_under_a_hard_cost_limit(bench):
    async def act(cli):
        await cli.ask("hello", "responses", previous_response_id="resp_1")

    assert "no hard cost limit could bound it" in str((await bench.run(act, max_cost=1)).error)
    assert not bench.model.requests
    await bench.passes(act)


async def test_an_unpriced_model_is_refused_under_a_max_cost_and_otherwise_named(bench):
    async def act(cli):
        await cli.ask("[[tokens: 900]]", model="walrus")

    assert '[prices."walrus"]' in str((await bench.run(act, max_cost=1)).error)
    assert not bench.model.requests
    bench.reports = "tokens"
    budget = Budget(cost=1, output_tokens=500, graceful=False)
    await bench.run(act, budget=budget, agent="wire/walrus")
    assert bench.served_tokens == 500
    [warning] = [
        one for one in bench.seen if "walrus has no known price" in getattr(one, "text", "")
    ]
    turns = [one for one in bench.seen if isinstance(one, events.TurnStarted)]
    assert bench.seen.index(warning) < bench.seen.index(turns[-1])


async def test_a_price_under_the_drivers_name_for_the_model_applies(bench):
    bench.settings["prices"] = {"house/m": {"input": 0, "output": 10}}
    run = await bench.passes(lambda cli: cli.ask("[[tokens: 1000]]"), agent="wire/house/m")
    assert run.usage.cost == 0.01


async def test_a_login_that_takes_no_limit_is_metered_and_the_run_says_what_holds(bench):
    bench.provider = replace(bench.provider, api_key=None, takes_output_limit=False)

    async def act(cli):
        cli.http.headers["authorization"] = "Bearer made-up-login"
        await ask_until_stopped(cli, "[[tokens: 3000]]", "responses")

    await bench.run(act, turns=8, max_cost=0.05)
    assert bench.served_tokens == 6000
    sent = {(one.output_limit, one.headers["authorization"]) for one in bench.model.requests}
    assert sent == {(None, "Bearer made-up-login")}
    assert sum("a hard limit can be passed" in text for text in bench.notices) == 1


async def test_an_account_that_cannot_be_routed_is_billed_by_its_driver_with_a_warning(bench):
    bench.provider = flows.UnsupportedOperation("it uses Bedrock")

    async def act(cli):
        assert (cli.setup.endpoint, cli.setup.unset_variables) == (None, frozenset())
        assert any("cannot use the gateway (it uses Bedrock)" in text for text in bench.notices)

    assert (await bench.passes(act)).usage.cost == 0.5

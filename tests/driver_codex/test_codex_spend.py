import asyncio
import json
import sqlite3
import time
from contextlib import closing

import pytest

from hmz.flows import (
    Budget,
    HarnessContended,
    HarnessRefused,
    HarnessThrottled,
    OutputTokensExceeded,
    Permission,
    PermissionKind,
)
from hmz.plugins import events
from hmz_driver_codex._server import Server
from hmz_testkit.conformance import Sleeper, eventually, tool

pytestmark = pytest.mark.real

READ_ONLY = Permission(local=PermissionKind.READ)


async def test_a_response_is_billed_by_kind_before_its_command_ends(code_mode):
    sleeper = Sleeper()
    counts = "[[input: 1000]] [[cached: 600]] [[cache_write: 100]] [[tokens: 50]] [[reasoning: 20]]"
    async with code_mode.running(Budget(cost=1)) as stage:
        turn = asyncio.create_task(stage.turn(f"{counts} [[bash: {sleeper.command}]]"))
        await sleeper.started()
        [spent] = code_mode.seen(events.Spent)
        turn.cancel()
        await sleeper.died()
    assert spent.model == code_mode.sealed.model.agent_requests[0].model
    assert (spent.input_tokens, spent.cache_read_tokens, spent.cache_write_tokens) == (
        300,
        600,
        100,
    )
    assert spent.output_tokens == 50
    assert spent.cost > 0


async def test_a_usage_limit_gives_its_reset_time_and_bills_a_fork_nothing(codex):
    async with codex.running() as stage:
        await stage.turn("Hello.")
        fork = await stage.agent.fork(stage.session)
        with pytest.raises(HarnessThrottled) as raised:
            await stage.turn("[[limit: 90000]]", fork)
        assert raised.value.resets_at == pytest.approx(time.time() + 90000, abs=600)
        assert fork.usage.output_tokens == 0


async def test_a_missing_key_is_a_refusal(codex, sealed):
    sealed.export(OPENAI_API_KEY="")
    async with codex.running() as stage:
        with pytest.raises(HarnessRefused, match=r"OPENAI_API_KEY.*codex login"):
            await stage.turn("Hello.")


async def test_codex_is_stopped_from_retrying_for_long(codex, sealed):
    with (sealed.home / ".codex" / "config.toml").open("a") as config:
        config.write("stream_max_retries = 50\n")
    async with codex.running() as stage:
        with pytest.raises(HarnessRefused):
            await stage.turn("[[fail: 401]]")
    assert len(sealed.model.agent_requests) <= 4


async def test_a_cancel_stops_a_subagent_and_bills_it(code_mode):
    sleeper = Sleeper()
    code_mode.sealed.model.default_script = f"[[tokens: 33]] [[bash: {sleeper.command}]]"
    spawn = tool("collaboration/spawn_agent", task_name="kid", message="Go.", fork_turns="none")
    async with code_mode.running() as stage:
        turn = asyncio.create_task(stage.turn(f"{spawn} [[say: sent]]"))
        await sleeper.started()
        await eventually(lambda: code_mode.seen(events.Said), "the parent's last words")
        assert not turn.done()
        turn.cancel()
        await sleeper.died()
        assert stage.session.usage.output_tokens == 10 + 10 + 33


async def test_a_long_goal_arrives_whole_and_is_not_left_active_by_a_cancel(codex):
    sleeper, objective = Sleeper(), "Swim. " * 1000 + "Then dive."
    codex.sealed.model.default_script = f"[[bash: {sleeper.command}]] " * 3
    async with codex.running() as stage:
        turn = asyncio.create_task(stage.turn(f"/goal {objective}"))
        await sleeper.started()
        assert codex.model.was_told(objective)
        turn.cancel()
        await asyncio.wait([turn])
        await stage.turn(tool("goals/get_goal"))
    told = codex.sealed.model.agent_requests[-1].body["input"][-1]["output"]
    assert json.loads(told)["goal"] is None


async def test_a_forks_response_is_billed_before_its_command_ends(codex):
    sleeper = Sleeper()
    async with codex.running() as stage:
        await stage.turn("Hello.")
        fork = await stage.agent.fork(stage.session)
        prompt = f"[[tokens: 50]] [[input: 90]] [[cached: 60]] [[bash: {sleeper.command}]]"
        turn = asyncio.create_task(stage.turn(prompt, fork))
        await sleeper.started()
        await eventually(lambda: fork.usage.output_tokens == 50, "the bill", seconds=8)
        assert not codex.seen(events.ToolFinished)
        spent = codex.seen(events.Spent)[-1]
        assert (spent.input_tokens, spent.cache_read_tokens) == (30, 60)
        turn.cancel()
        await asyncio.wait([turn])


async def test_no_request_follows_a_hard_limit_over_a_slow_link(codex, monkeypatch):
    real, later = Server.interrupt, asyncio.get_running_loop().call_later
    monkeypatch.setattr(Server, "interrupt", lambda *arguments: later(0.5, real, *arguments))
    hard, needs_no_approval = Budget(output_tokens=15, graceful=False), tool("update_plan", plan=[])
    async with codex.running() as stage:
        await stage.turn("Hello.")
        for session in (await stage.agent.spawn(), await stage.agent.fork(stage.session)):
            with pytest.raises(OutputTokensExceeded):
                await stage.turn(needs_no_approval * 5, session, budget=hard)
            assert session.usage.output_tokens == 20
            assert await stage.turn("[[say: on]]", session) == "on"


async def test_each_response_is_billed_once_where_hooks_are_turned_off(codex, sealed):
    with (sealed.home / ".codex" / "config.toml").open("a") as config:
        config.write("[features]\nhooks = false\n")
    async with codex.running() as stage:
        await stage.turn("[[bash: true]]")
        await stage.turn("[[bash: true]]", await stage.agent.fork(stage.session))
    assert [one.output_tokens for one in codex.seen(events.Spent)] == [10] * 4


async def test_a_goal_is_cleared_only_once_its_holder_is_gone(codex, sealed):
    sleeper, tap = Sleeper(), codex.wiretap()
    sealed.model.default_script = f"[[bash: {sleeper.command}]] " * 3

    def goals():
        with closing(sqlite3.connect(next(sealed.home.glob(".codex/goals*.sqlite")))) as store:
            return store.execute("select status from thread_goals").fetchall()

    async with codex.running() as stage:
        await stage.turn("[[say: hello]]")
        twin, state = await stage.agent.spawn(), stage.session._handle
        twin._handle.conversation_id, twin._handle.has_history = state.conversation_id, True
        turn = asyncio.create_task(stage.turn("/goal Swim."))
        await sleeper.started()
        for agent in (stage.agent, stage.agent.derive(permission=READ_ONLY)):
            with pytest.raises(HarnessContended):
                await stage.turn("[[say: mine]]", twin, by=agent)
            assert goals() == [("active",)]

        turn.cancel()
        tap.processes[0].stdin.send = lambda data: asyncio.sleep(0)
        await tap.processes[0].real.end(grace=0)
        await asyncio.wait([turn])
        assert goals() == [("active",)]
        before = len(sealed.model.agent_requests)
        assert await stage.turn("[[say: mine]]", twin) == "mine"
        assert (goals(), len(sealed.model.agent_requests)) == ([], before + 1)

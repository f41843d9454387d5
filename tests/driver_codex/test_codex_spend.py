import asyncio
import json
import time

import pytest

from hmz.flows import Budget, HarnessRefused, HarnessThrottled
from hmz.plugins import events
from hmz_testkit.conformance import Sleeper, eventually, tool

pytestmark = pytest.mark.real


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

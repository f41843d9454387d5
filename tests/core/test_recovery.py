"""Faults that a real CLI cannot be made to show on cue, from a driver that is a plugin like any."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from hmz import flows
from hmz.flows import (
    Budget,
    HarnessDropped,
    HarnessKilled,
    HarnessRefused,
    HarnessThrottled,
    InputError,
)
from hmz.plugins import Answer, Spend, events
from hmz.sdk import Hmz


async def hang(listener):
    await asyncio.Event().wait()


async def test_passing_faults_are_retried_in_the_same_conversation(stage, talk):
    stage.script = ["first", HarnessKilled("died"), HarnessThrottled("slow down"), "second"]
    assert await stage.run(talk(2)) == ["first", "second"]
    assert {conversation for _, conversation, _ in stage.tried} == {"talk0"}
    assert [event.error for event in stage.told(events.Retrying)] == ["died", "slow down"]


async def test_bad_credentials_are_not_retried_and_say_how_to_sign_in(stage, talk):
    stage.script = [HarnessRefused("bad\nkey.")]
    with pytest.raises(HarnessRefused, match=r"^one/a: bad key. To sign in, run `login`$"):
        await stage.run(talk())


async def test_a_usage_limit_is_slept_out_only_if_the_budget_allows(stage, talk):
    async def now(listener):
        return str(time.time())

    resets_at = time.time() + 0.6
    stage.script = [HarnessThrottled("limit", resets_at=resets_at), now]
    assert float((await stage.run(talk()))[0]) >= resets_at - 0.01
    stage.script = [HarnessThrottled("limit", resets_at=time.time() + 7200)]
    with pytest.raises(HarnessThrottled, match=r"limit resets at .+ a budget\.duration long"):
        await stage.run(talk(), budget=Budget(duration=3600))


async def test_only_a_session_without_history_falls_back_to_another_cli(stage, talk):
    chain = {"one/a": ["two/b", "one/c"]}
    stage.script = [*[HarnessDropped("x")] * 3, "fresh"]
    assert await stage.run(talk(), fallbacks=chain) == ["fresh"]
    stage.script = ["first", HarnessRefused("x"), "kept"]
    assert await stage.run(talk(2), fallbacks=chain) == ["first", "kept"]
    assert [model for model, *_ in stage.tried] == list("aaab" + "aac")
    assert stage.tried[-1][1] == stage.tried[-3][1]


async def test_a_fallback_must_pass_the_roles_checks(stage, talk):
    class Steered(flows.Agent, flows.SteeringAgentMixin): ...

    stage.script = [HarnessRefused("x")]
    with pytest.raises(HarnessRefused):
        await stage.run(talk(role=Steered), fallbacks={"one": ["two"]})
    assert "two does not support" in stage.told(events.Notice)[-1].text


async def test_a_silent_cli_fails_the_turn(stage, talk):
    stage.script = [hang]
    with pytest.raises(HarnessKilled, match="silent"):
        await stage.run(talk(), silence=0.05)


async def test_silence_is_counted_for_each_turn_alone(stage, define):
    async def chatter(listener):
        while not stage.told(events.TurnEnded):
            listener.alive()
            await asyncio.sleep(0)
        return "still here"

    @define
    async def both(agent):
        turns = [agent.run("go", session=await agent.spawn()) for _ in range(2)]
        outcomes = await asyncio.gather(*turns, return_exceptions=True)
        return [outcomes[0], type(outcomes[1])]

    stage.script = [chatter, hang]
    assert await stage.run(both, silence=0.5) == ["still here", HarnessKilled]


async def test_the_engine_steers_for_a_driver_that_cannot(stage, talk):
    async def interrupted(listener):
        steering.append(asyncio.create_task(run.steer(1, "instead", queued=False)))
        await asyncio.Event().wait()

    async def too_late(listener):
        await run.steer(1, "and then")
        return "early"

    steering, stage.script = [], [interrupted, too_late, "last"]
    run = stage.run(talk())
    assert await run == ["last"]
    assert [prompt for *_, prompt in stage.tried] == ["go", "instead", "and then"]


@pytest.mark.parametrize(
    ("agent", "hint"), [("two/unheard-of", r"\[prices.*output_tokens"), ("mute", "duration")]
)
async def test_a_budget_that_could_not_bind_is_refused_before_any_turn(stage, talk, agent, hint):
    run = stage.run(talk(), agent, Budget(cost=1))
    with pytest.raises(InputError, match=hint):
        await run
    assert (run.exit_status, stage.tried, list(Hmz().runs)) == (2, [], [])


async def test_tokens_are_priced_by_the_settings_then_by_the_published_rates(stage, talk):
    counts = {"input_tokens": 1000, "cache_read_tokens": 2000, "output_tokens": 100}
    stage.script = [Spend(model=model, **counts) for model in ("mine", "gpt-5.5", "unheard-of")]
    await stage.run(talk(3), "two", prices={"mine": {"input": 1, "output": 10, "cache_read": 0.5}})
    assert [event.cost for event in stage.told(events.Spent)] == [0.003, pytest.approx(0.009), None]
    assert "unheard-of has no known price" in stage.told(events.Notice)[-1].text


async def test_an_accounts_secret_reaches_no_event_or_record(stage, talk):
    async def leaks(listener):
        listener.tool_called("1", "Bash", {"command": ["x" * 3990 + "hunter2-hunter2"]})
        return "it is hunter2-hunter2"

    stage.script = [leaks]
    run = stage.run(talk(), "one@work", accounts={"work": {"API_KEY": "hunter2-hunter2"}})
    await run
    recorded = Hmz().runs.path(run.id).read_text()
    assert "it is [secret work.API_KEY]" in recorded
    assert "hunter2" not in recorded + repr(stage.events)


async def test_with_no_fence_a_default_role_is_warned_and_a_narrower_one_refused(
    stage, talk, monkeypatch
):
    class Reader(flows.Agent):
        _permission = flows.Permission(local=flows.PermissionKind.READ)

    from hmz_env_local import LocalMachine

    monkeypatch.setattr(
        LocalMachine, "can_fence", property(lambda _: False, lambda *_: None), raising=False
    )
    stage.script = ["a", "b"]
    await stage.run(talk(2), budget=Budget(cost=1))
    assert [event.text for event in stage.told(events.Notice)] == [
        "this machine has no fence: agents can write wherever you can"
    ]
    with pytest.raises(flows.HarnessSandboxed):
        await stage.run(talk(role=Reader))


@pytest.fixture
def sleeps(monkeypatch):
    """Make recovery's waits pass at once, and return the clock that they advance."""
    clock = SimpleNamespace(skipped=0)

    async def sleep(seconds):
        clock.skipped += seconds

    fast = SimpleNamespace(time=lambda: time.time() + clock.skipped, monotonic=time.monotonic)
    fast.strftime, fast.localtime = time.strftime, time.localtime
    monkeypatch.setattr("hmz.engine._recovery.time", fast)
    monkeypatch.setattr("hmz.engine._recovery.asyncio", SimpleNamespace(sleep=sleep))
    return clock


async def test_fallbacks_come_before_a_long_sleep_which_ends_at_the_first_reset(
    stage, talk, sleeps
):
    week, hour = (HarnessThrottled("limit", resets_at=time.time() + s) for s in (600_000, 3600))
    stage.script = [week, hour, HarnessRefused("x"), "done"]
    assert await stage.run(talk(), fallbacks={"one/a": ["one/b", "one/c"]}) == ["done"]
    assert [model for model, *_ in stage.tried] == list("abcb")
    assert sleeps.skipped == pytest.approx(3600, abs=300)


async def test_a_usage_limit_on_the_last_retry_is_still_slept_out(stage, talk, sleeps):
    hour = HarnessThrottled("limit", resets_at=time.time() + 3600)
    stage.script = [HarnessDropped("x"), HarnessDropped("x"), hour, "done"]
    assert await stage.run(talk()) == ["done"]
    assert sleeps.skipped == pytest.approx(3600, abs=300)


async def test_a_session_on_a_fallback_can_go_back(stage, talk):
    stage.script = [HarnessRefused("x"), "on b", HarnessRefused("x"), "on a"]
    await stage.run(talk(2), fallbacks={"one/a": ["one/b"]})
    assert [model for model, *_ in stage.tried] == list("abba")


@pytest.mark.parametrize("error", [flows.HarnessNotInstalled, flows.HarnessMissing])
async def test_a_cli_that_will_not_start_is_retried_only_if_it_has_worked(stage, talk, error):
    stage.script = ["first", error("gone"), "second"]
    assert await stage.run(talk(2)) == ["first", "second"]
    stage.script = [error("gone"), "never"]
    with pytest.raises(error):
        await stage.run(talk())


async def test_turns_that_keep_failing_back_off_until_one_succeeds(stage, define, sleeps):
    @define
    async def stubborn(agent):
        for at_once in (3, 1, 1, 1, 1, 1, 1):
            turns = [agent.run("go", session=await agent.spawn()) for _ in range(at_once)]
            await asyncio.gather(*turns, return_exceptions=True)

    async def refused(listener):
        await asyncio.sleep(0)
        raise HarnessRefused("revoked")

    stage.script = [*[refused] * 7, "works", "works"]
    await stage.run(stubborn, retry_waits=(1000, 3000))
    warnings = [event.text for event in stage.told(events.Notice) if "keeps failing" in event.text]
    waits = [int(text.split()[-1].removesuffix("s")) for text in warnings]
    assert sleeps.skipped == pytest.approx(sum(waits), abs=10)
    assert waits == pytest.approx([1000, 3000, 3000, 3000], abs=300)


async def test_a_lost_session_says_so_and_then_starts_anew(stage, define):
    @define
    async def forgetful(agent):
        session = await agent.spawn()
        await agent.run("first", session=session)
        stage.lost.add("talk0")
        with pytest.raises(flows.SessionLost, match="next turn starts a new conversation"):
            await agent.run("second", session=session)
        return await agent.run("third", session=session)

    stage.script = ["a", HarnessKilled("died"), "c"]
    assert await stage.run(forgetful) == "c"
    assert stage.tried[-1][1:] == ("talk2", "third")


async def test_an_unfinished_answer_is_marked(stage, talk):
    stage.script = [Answer("half", cut_short="it reached the output limit")]
    assert await stage.run(talk()) == ["half"]
    notice = stage.told(events.Notice)[-1]
    assert (notice.level, "it reached the output limit" in notice.text) == ("warning", True)
    assert stage.told(events.TurnEnded)[0].cut_short == "it reached the output limit"


async def test_time_in_which_hmz_could_not_listen_is_not_silence(stage, talk):
    async def suspended(listener):
        time.sleep(0.3)
        for _ in range(3):
            await asyncio.sleep(0)
        return "woke"

    stage.script = [suspended]
    assert await stage.run(talk(), silence=0.1) == ["woke"]


async def test_a_cli_is_never_sent_half_a_surrogate_pair(stage, define):
    @define
    async def odd(agent):
        await agent.run("a\ud83db \ud83d" + "\ude00", session=await agent.spawn())

    stage.script = ["ok"]
    await stage.run(odd)
    assert stage.tried[0][2] == "a\N{REPLACEMENT CHARACTER}b \N{GRINNING FACE}"

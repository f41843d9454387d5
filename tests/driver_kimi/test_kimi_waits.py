import asyncio
import time

import pytest

from hmz.flows import HarnessThrottled, PreToolUseHookResult
from hmz.plugins import events
from hmz_testkit.conformance import CliUnderTest, Sleeper, Trial, eventually

pytestmark = pytest.mark.real


@pytest.fixture
def trial(sealed):
    return Trial(CliUnderTest("kimi"), sealed)


async def test_a_usage_limit_is_slept_out_by_hmz_or_given_with_its_reset_time(trial):
    async with trial.running() as stage:
        assert await stage.turn("[[limit: 5]] [[say: rested]]") == "rested"
        [retry] = trial.seen(events.Retrying)
        assert retry.wait > 2
        assert len(trial.sealed.model.agent_requests) == 2
        with pytest.raises(HarnessThrottled) as raised:
            await stage.turn("[[limit: 90000]]")
        assert raised.value.resets_at == pytest.approx(time.time() + 90000, abs=600)


async def test_a_hook_that_outlasts_kimis_timeout_decides_the_next_try(trial, monkeypatch):
    monkeypatch.setattr("hmz_driver_kimi._approvals._MAX_WAIT_SECONDS", 0.5)
    heard = []

    async def slow(params):
        heard.append(params.input["command"])
        await eventually(lambda: trial.model.was_told("same call again"), "the first try to end")
        return PreToolUseHookResult()

    async with trial.running() as stage:
        stage.agent.on_pre_tool_use(slow)
        await stage.turn("[[bash: echo ran >> log]] " * 2)
    assert heard == ["echo ran >> log"]
    assert (trial.project / "log").read_text() == "ran\n"


async def test_detached_commands_end_with_their_own_turn_or_session_and_no_other(trial, sealed):
    (sealed.home / "mine.sh").write_text("export GREETING=tusk")
    sealed.export(BASH_ENV=str(sealed.home / "mine.sh"))
    mine, theirs, shared, foreground = (Sleeper() for _ in range(4))
    async with trial.running() as stage:
        other, twins = await stage.agent.spawn(), [await stage.agent.spawn() for _ in range(2)]
        await stage.turn(f"[[bash: {theirs.as_stray}; echo $GREETING $BASH_ENV > seen\n]]", other)
        assert (trial.project / "seen").read_text() == f"tusk {sealed.home}/mine.sh\n"
        at_once = f"[[bash: {shared.as_stray}; sleep 1]]"
        await asyncio.gather(*(stage.turn(at_once, twin) for twin in twins))
        turn = asyncio.create_task(stage.turn(f"[[bash: {mine.as_stray}; {foreground.command}]]"))
        for sleeper in (mine, theirs, shared, foreground):
            await sleeper.started()
        twins.pop()
        turn.cancel()
        await mine.died()
        await eventually(lambda: trial.seen(events.SessionClosed), "one twin to be closed")
        assert (theirs.is_alive, shared.is_alive) == (True, True)
        del other, twins
        await theirs.died()
        await shared.died()

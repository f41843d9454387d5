"""What happens when a new version of Claude Code renames or retypes a field that hmz relies on."""

import re

import pytest

from hmz.flows import Budget, CostExceeded
from hmz.plugins import UnreadableMessage, events
from hmz_testkit.conformance import CliUnderTest, Trial

pytestmark = pytest.mark.real


def changed(sealed, agent, pattern, replacement):
    """Return a trial in which every line that the CLI prints has `pattern` replaced."""
    trial = Trial(CliUnderTest(agent), sealed)
    trial.wiretap().tamper = lambda _, line: re.sub(pattern, replacement, line.decode()).encode()
    return trial


def warnings(trial):
    return [one.text for one in trial.seen(events.Notice) if one.level == "warning"]


@pytest.mark.parametrize("model", ["claude-sonnet-5-5", "claude-sonnet-5-5[1m]"])
@pytest.mark.parametrize("replacement", [r'"dollars":\1', r'"costUSD":"\1"', '"costUSD":null'])
async def test_an_unreadable_cost_gives_a_warning_and_the_tokens_are_priced(
    sealed, model, replacement
):
    trial = changed(sealed, f"claude/{model}", r'"costUSD":([^,}]+)', replacement)
    async with trial.running() as stage:
        assert await stage.turn("[[bash: true]] [[say: done]]") == "done"
    # Two replies, each of 100 tokens in at $2 a million and 10 out at $10.
    assert stage.run.usage.cost == pytest.approx(0.0006)
    assert {one.model for one in trial.seen(events.Spent)} == {"claude-sonnet-5-5"}
    [warning] = warnings(trial)
    assert "no readable cost in `costUSD`" in warning


async def test_a_cost_budget_still_binds_when_the_cost_is_renamed(sealed):
    trial = changed(sealed, "claude/claude-sonnet-5-5", "costUSD", "dollars")
    async with trial.running() as stage:
        with pytest.raises(CostExceeded):
            await stage.turn("[[bash: true]] " * 5, budget=Budget(cost=0.0005, graceful=False))
    assert len(sealed.model.agent_requests) == 2


async def test_the_result_is_counted_with_a_warning_if_usage_requests_are_refused(sealed):
    reply = r'"subtype":"success"(?=,"request_id":"\d+","response":\{"session")'
    trial = changed(sealed, "claude", reply, '"subtype":"error","error":"unknown request"')
    async with trial.running() as stage:
        await stage.turn("[[bash: true]]")
    assert stage.run.usage.output_tokens == 20
    [warning] = warnings(trial)
    assert "refused a request for its usage (unknown request)" in warning


@pytest.mark.parametrize(
    ("pattern", "replacement", "field"),
    [
        ("outputTokens", "tokensOut", "outputTokens"),
        (r'"inputTokens":(\d+)', r'"inputTokens":"\1"', "inputTokens"),
        ("cacheReadInputTokens", "cacheReads", "cacheReadInputTokens"),
        ('"model_usage"', '"models"', "model_usage"),
        ('"modelUsage"', '"models"', "modelUsage"),
        ('"is_error"', '"failed"', "is_error"),
        ('"result":', '"text":', "`result` field"),
    ],
)
async def test_unreadable_usage_or_an_unreadable_result_fails_the_turn(
    sealed, pattern, replacement, field
):
    async with changed(sealed, "claude/claude-sonnet-5-5", pattern, replacement).running(
        exact=False
    ) as stage:
        with pytest.raises(UnreadableMessage, match=field):
            await stage.turn("[[say: done]]")


async def test_no_tool_runs_once_usage_is_unreadable(sealed):
    trial = changed(sealed, "claude/claude-sonnet-5-5", "outputTokens", "tokensOut")
    async with trial.running(exact=False) as stage:
        with pytest.raises(UnreadableMessage):
            await stage.turn("[[bash: touch ran]] " * 5)
    assert not (trial.project / "ran").exists()

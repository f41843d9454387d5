"""What happens when a new version of Kimi Code renames or retypes a field that hmz relies on."""

import re

import pytest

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


@pytest.mark.parametrize(
    ("pattern", "replacement", "field"),
    [
        ("inputOther", "input", "inputOther"),
        (r'"output":(\d+)', r'"output":"\1"', "output"),
        ("byModel", "models", "byModel"),
        ('"reason":"completed"', '"outcome":"completed"', "reason"),
        ('"delta":', '"text":', "delta"),
    ],
)
async def test_unreadable_usage_or_an_unreadable_result_fails_the_turn(
    sealed, pattern, replacement, field
):
    async with changed(sealed, "kimi", pattern, replacement).running(exact=False) as stage:
        with pytest.raises(UnreadableMessage, match=field):
            await stage.turn("[[say: done]]")


async def test_a_turn_whose_usage_never_arrives_gives_a_warning(sealed):
    trial = changed(sealed, "kimi", "agent.status.updated", "agent.novelty")
    async with trial.running(exact=False) as stage:
        assert await stage.turn("[[say: done]]") == "done"
    assert sum("reported no usage" in text for text in warnings(trial)) == 1


async def test_no_tool_runs_once_usage_is_unreadable(sealed):
    trial = changed(sealed, "kimi", "inputOther", "input")
    async with trial.running(exact=False) as stage:
        with pytest.raises(UnreadableMessage):
            await stage.turn("[[bash: touch ran]] " * 5)
    assert not (trial.project / "ran").exists()


async def test_a_forks_usage_does_not_depend_on_the_current_turns_counts(sealed):
    trial = changed(sealed, "kimi", "currentTurn", "thisTurn")
    async with trial.running() as stage:
        await stage.turn("Hello.")
        await stage.turn("Again.", await stage.agent.fork(stage.session))
        await stage.turn(trial.cli.subagent("Help.").replace("general-purpose", "coder"))
    assert [one.output_tokens for one in trial.seen(events.Spent)] == [10] * 5

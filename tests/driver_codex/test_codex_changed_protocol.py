"""What happens when a new version of Codex renames or retypes a field that hmz relies on."""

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
        ("output_tokens", "tokens_out", "outputTokens"),
        ("outputTokens", "tokensOut", "outputTokens"),
        ("cachedInputTokens", "cached", "cachedInputTokens"),
        ('"totalTokens"', '"sum"', "totalTokens"),
        ('"tokenUsage"', '"tokens"', "tokenUsage"),
        (
            '"status":"completed","error":null,"startedAt"',
            '"state":"completed","startedAt"',
            "status",
        ),
        ('"text":"done"', '"body":"done"', "text"),
    ],
)
async def test_unreadable_usage_or_an_unreadable_result_fails_the_turn(
    sealed, pattern, replacement, field
):
    async with changed(sealed, "codex/gpt-5.5", pattern, replacement).running(exact=False) as stage:
        with pytest.raises(UnreadableMessage, match=field):
            await stage.turn("[[say: done]]")


async def test_a_turn_whose_usage_never_arrives_gives_a_warning(sealed):
    trial = changed(
        sealed, "codex/gpt-5.5", "token_usage|tokenUsage/updated|rawResponse/completed", "novelty"
    )
    async with trial.running(exact=False) as stage:
        assert await stage.turn("[[say: done]]") == "done"
    assert sum("reported no usage" in text for text in warnings(trial)) == 1


async def test_no_request_follows_a_response_whose_usage_is_unreadable(sealed):
    trial = changed(sealed, "codex/gpt-5.5", "output_tokens", "tokens_out")
    async with trial.running(exact=False) as stage:
        with pytest.raises(UnreadableMessage):
            await stage.turn("[[bash: true]] " * 5)
    assert len(sealed.model.agent_requests) == 1


async def test_usage_that_is_missing_from_the_hook_is_taken_from_the_total(sealed):
    trial = changed(sealed, "codex/gpt-5.5", "token_usage", "tokens")
    async with trial.running() as stage:
        await stage.turn("[[bash: true]]")
    assert [one.output_tokens for one in trial.seen(events.Spent)] == [10, 10]

"""Under a subscription, spend is counted after each reply without the usage page."""

import pytest

from hmz.flows import Budget, CostExceeded
from hmz_driver_claude._cost_summary import read_cost_summary
from hmz_driver_claude._messages import ModelUsage
from hmz_driver_claude._usage import UsageTracker
from hmz_testkit.conformance import CliUnderTest, DriverHarness
from hmz_testkit.vendors import CLAUDE

SUMMARY = """\
Estimated cost:        $2.61
Usage by model:
     claude-opus-5-6:  33.9k input, 123.5k output, 1m cache read, 12 cache write ($2.61)
"""
# Each reply costs $0.12347: 100 tokens in at $2 a million, and 12,327 out at $10.
STEP = "[[tokens: 12327]] [[bash: echo >> ran]] "


def exact(output_tokens, cost):
    counts = {"inputTokens": 33_900, "cacheReadInputTokens": 10**6, "cacheCreationInputTokens": 12}
    usage = ModelUsage.model_validate(counts | {"outputTokens": output_tokens, "costUSD": cost})
    return {"claude-opus-5-6[1m]": usage}


def test_rounded_figures_are_read_as_the_least_that_they_can_mean():
    [total] = read_cost_summary(SUMMARY)
    assert (total.input_tokens, total.output_tokens, total.cost) == (33_850, 123_450, 2.605)
    assert (total.cache_read_tokens, total.cache_write_tokens) == (950_000, 12)
    assert read_cost_summary("Estimated cost: $0.0000\nUsage: 0 input, 0 output") == []
    assert read_cost_summary(SUMMARY.replace("output", "out")) is None


@pytest.mark.parametrize(("earlier_tokens", "earlier_cost"), [(0, 0), (100_000, 2)])
def test_nothing_is_counted_twice(earlier_tokens, earlier_cost):
    usage = UsageTracker()
    usage.set_baseline(exact(earlier_tokens, earlier_cost))
    spends = [
        *usage.add_streamed("claude-opus-5-6", 20_000),
        *usage.advance_rounded(read_cost_summary(SUMMARY)),
        *usage.advance(exact(123_456, 2.6063)),
        *usage.advance_rounded(read_cost_summary(SUMMARY)),
        *usage.add_streamed("claude-opus-5-6", 7),
    ]
    assert sum(one.output_tokens for one in spends) == 123_463 - earlier_tokens
    assert sum(one.cost for one in spends) == pytest.approx(2.6063 - earlier_cost)


@pytest.fixture
def harness(sealed, vendor_hosts):
    vendor_hosts.sign_in(CLAUDE)
    return DriverHarness(CliUnderTest("claude/claude-sonnet-5-5"), sealed)


@pytest.mark.real
@pytest.mark.parametrize("in_subagent", [False, True])
async def test_a_hard_limit_stops_the_reply_that_passes_it(harness, vendor_hosts, in_subagent):
    harness.sealed.model.default_script = STEP * 9
    prompt = harness.cli.subagent("Work.") if in_subagent else "Work."
    async with harness.running() as live:
        with pytest.raises(CostExceeded):
            await live.turn(prompt, budget=Budget(cost=0.6, graceful=False))
    assert (harness.project / "ran").read_text() == "\n" * 4
    assert live.run.usage.cost == pytest.approx(5 * 0.12347 + in_subagent * 0.0003)
    assert not [path for path in vendor_hosts.paths if path.endswith("/usage")]


@pytest.mark.real
async def test_a_hard_limit_holds_when_the_summary_is_reworded(harness):
    harness.wiretap().tamper = lambda _, line: line.replace(b" cache read,", b" cached,")
    async with harness.running() as live:
        with pytest.raises(CostExceeded):
            await live.turn(STEP * 9, budget=Budget(cost=0.2, graceful=False))
    assert (harness.project / "ran").read_text() == "\n"

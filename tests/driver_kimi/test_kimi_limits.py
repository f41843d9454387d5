import asyncio
import threading
from contextlib import suppress

import pytest

from hmz.flows import Budget, OutputTokensExceeded
from hmz.plugins import events
from hmz_testkit.conformance import CliUnderTest, DriverHarness

pytestmark = pytest.mark.real


@pytest.fixture
def harness(sealed):
    return DriverHarness(CliUnderTest("kimi"), sealed)


async def test_replies_served_together_are_all_counted_when_the_first_spends_the_budget(harness):
    together = threading.Barrier(8)

    def answer_together(request):
        together.wait(60)
        return "[[bash: true]]"

    harness.sealed.model.default_script = answer_together
    with suppress(OutputTokensExceeded):
        async with harness.running(Budget(output_tokens=5, graceful=False)) as live:
            sessions = [await live.agent.spawn() for _ in range(8)]
            await asyncio.gather(*(live.turn("Go.", session) for session in sessions))
    assert live.run.usage.output_tokens == harness.model.output_tokens == 80


async def test_a_turn_that_kimi_ends_for_repeating_a_call_is_marked(harness):
    async with harness.running() as live:
        await live.turn("[[bash: true]] " * 30)
    [turn] = harness.seen(events.TurnEnded)
    assert "repeat_breaker" in turn.cut_short

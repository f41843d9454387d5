"""The driver against recordings of Kimi Code. `--hmz-record` records them again."""

import pytest

from hmz.plugins import events
from hmz_testkit.replay import ReplaySuite

PRICES = '[prices]\n"kimi-k2.5" = { input = 2, cache_read = 0.5, output = 10 }'


class TestKimi(ReplaySuite):
    # It holds the prompts that Kimi adds to the history.
    omit = ("messages",)

    @pytest.fixture
    def cli(self, sealed):
        (sealed.hmz_home / "config.toml").write_text(PRICES)
        return "kimi"

    async def test_usage_and_cost(self, harness):
        async with harness.running() as live:
            await live.turn("[[input: 1000]] [[cached: 600]] [[tokens: 50]] [[reasoning: 20]]")
            await live.turn("[[input: 2000]] [[tokens: 30]]")
        assert [
            (one.model, one.input_tokens, one.cache_read_tokens, one.output_tokens)
            for one in harness.seen(events.Spent)
        ] == [("kimi-k2.5", 400, 600, 50), ("kimi-k2.5", 2000, 0, 30)]
        assert live.run.usage.cost == pytest.approx(0.0059)

"""The driver against recordings of Qwen Code and opencode. `--hmz-record` records them again."""

import pytest

from hmz.plugins import events
from hmz_testkit.replay import ReplaySuite

PRICES = "{ input = 2, cache_read = 0.5, output = 10 }"


class AcpSuite(ReplaySuite):
    # The vendors' descriptions of their commands, and the whole text of Qwen's skills.
    omit = ("availableCommands", "availableModes", "availableSkillDetails", "availableSkills")

    @pytest.fixture
    def cli(self, sealed):
        (sealed.hmz_home / "config.toml").write_text(f'[prices]\n"{self.model}" = {PRICES}')
        return self.agent

    async def test_usage_and_cost(self, harness):
        async with harness.running() as live:
            await live.turn("[[input: 1000]] [[cached: 600]] [[tokens: 50]] [[reasoning: 20]]")
            await live.turn("[[input: 2000]] [[tokens: 30]]")
        assert [
            (one.model, one.input_tokens, one.cache_read_tokens, one.output_tokens)
            for one in harness.seen(events.Spent)
        ] == [(self.model, 400, 600, 50), (self.model, 2000, 0, 30)]
        assert live.run.usage.cost == pytest.approx(0.0059)


class TestQwen(AcpSuite):
    agent, model = "qwen", "scripted"


class TestOpencode(AcpSuite):
    agent, model = "opencode", "scripted/scripted"

"""The driver against recordings of Claude Code. `--hmz-record` records them again."""

import pytest

from hmz.flows import PermissionRequestHookResult
from hmz.plugins import events
from hmz_testkit.conformance import CliUnderTest
from hmz_testkit.replay import ReplaySuite


class TestClaude(ReplaySuite):
    omit = (
        # Lists of what the CLI offers, with Anthropic's descriptions.
        *("agents", "capabilities", "commands", "models", "plugins", "skills", "slash_commands"),
        "messaging_socket_path",  # A path on the recording machine.
    )

    @pytest.fixture
    def cli(self):
        return CliUnderTest(
            "claude/claude-sonnet-4-5", answer="[[tool: StructuredOutput {}]]".format
        )

    async def test_usage_and_cost(self, harness):
        async with harness.running() as live:
            await live.turn("[[input: 1000]] [[cached: 600]] [[cache_write: 100]] [[tokens: 50]]")
            await live.turn("[[input: 2000]] [[tokens: 30]]")
        assert [
            (one.input_tokens, one.cache_read_tokens, one.cache_write_tokens, one.output_tokens)
            for one in harness.seen(events.Spent)
        ] == [(300, 600, 100, 50), (2000, 0, 0, 30)]
        assert [one.cost for one in harness.seen(events.Spent)] == [0.002205, 0.00645]
        assert live.run.usage.cost == pytest.approx(0.008655)

    async def test_hook_denies_a_permission(self, harness):
        async def deny(params):
            return PermissionRequestHookResult(allow=False, reason=f"No {params.tool}.")

        async with harness.running() as live:
            live.agent.on_permission_request(deny)
            await live.turn("[[bash: rm notes]]")
        [result] = harness.seen(events.ToolFinished)
        assert (result.output, result.failed) == ("No Bash.", True)

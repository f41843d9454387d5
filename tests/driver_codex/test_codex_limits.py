import asyncio
import threading
import time
from contextlib import suppress

import pytest

from hmz.flows import Budget, HarnessThrottled, HarnessUnrecoverable, OutputTokensExceeded
from hmz.plugins import events
from hmz_testkit.conformance import tool
from hmz_testkit.vendors import CODEX

pytestmark = pytest.mark.real


@pytest.mark.parametrize(("setting", "tier"), [("fast", "priority"), ("flex", "flex")])
async def test_a_service_tier_is_billed_as_it_is_sent(codex, sealed, setting, tier):
    config = sealed.home / ".codex" / "config.toml"
    config.write_text(f'service_tier = "{setting}"\n{config.read_text()}')
    async with codex.running(Budget(cost=1)) as live:
        await live.turn("Hello.")
        await live.turn("Hello.", await live.agent.fork(live.session))
    assert [one.body["service_tier"] for one in sealed.model.agent_requests] == [tier] * 2
    assert [one.model for one in codex.seen(events.Spent)] == [f"gpt-5.5 ({tier})"] * 2


async def test_replies_served_together_are_all_counted_when_the_first_spends_the_budget(codex):
    together = threading.Barrier(8)

    def answer_together(request):
        together.wait(60)
        return "[[bash: true]]"

    codex.sealed.model.default_script = answer_together
    with suppress(OutputTokensExceeded):
        async with codex.running(Budget(output_tokens=5, graceful=False)) as live:
            sessions = [await live.agent.spawn() for _ in range(8)]
            await asyncio.gather(*(live.turn("Go.", session) for session in sessions))
    assert live.run.usage.output_tokens == codex.model.output_tokens == 80


async def test_a_limit_with_no_headers_takes_its_reset_from_the_usage_page(codex, vendor_hosts):
    class WithoutHeaders(type(CODEX)):
        def usage_limit(self, resets_at):
            reply = super().usage_limit(resets_at)
            reply.headers.clear()
            return reply

        def page(self, path, limit_resets_at):
            if not path.endswith("/usage"):
                return super().page(path, limit_resets_at)
            window = {"used_percent": 100, "limit_window_seconds": 18000}
            window |= {"reset_after_seconds": 7200, "reset_at": limit_resets_at}
            limit = {"allowed": False, "limit_reached": True, "primary_window": window}
            return {"plan_type": "plus", "rate_limit": limit}

    vendor_hosts.sign_in(WithoutHeaders())
    vendor_hosts.limit_resets_at = int(time.time()) + 7200
    async with codex.running() as live:
        with pytest.raises(HarnessThrottled) as raised:
            await live.turn("Hello.")
    assert raised.value.resets_at == vendor_hosts.limit_resets_at


async def test_a_context_that_stays_full_is_an_error(codex):
    codex.sealed.model.default_script = "[[overflow]]"
    async with codex.running(exact=False) as live:
        with pytest.raises(HarnessUnrecoverable, match="context window"):
            await live.turn("Hello.")
    assert len(codex.sealed.model.agent_requests) == 3


async def test_a_goal_goes_on_after_a_full_context(codex):
    finish = tool("goals/update_goal", status="complete")
    scripts = iter(["[[overflow]]", finish * 3])
    codex.sealed.model.default_script = lambda request: next(scripts, "[[say: met]]")
    async with codex.running(exact=False) as live:
        assert await live.turn("/goal Swim.") == "met"

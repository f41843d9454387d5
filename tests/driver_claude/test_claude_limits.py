"""A usage limit's reset time, which the real CLI tells only to a subscription login."""

import time
from unittest.mock import Mock

import pytest

from hmz.flows import HarnessThrottled
from hmz_driver_claude._translator import MessageTranslator
from hmz_testkit.conformance import CliUnderTest, Trial


@pytest.mark.real
async def test_a_subscriptions_limit_comes_with_its_reset_time(sealed):
    sealed.export(ANTHROPIC_API_KEY="", CLAUDE_CODE_OAUTH_TOKEN="scripted")
    async with Trial(CliUnderTest("claude"), sealed).running() as stage:
        with pytest.raises(HarnessThrottled) as raised:
            await stage.turn("[[limit: 7000]]")
    assert raised.value.resets_at == pytest.approx(time.time() + 7000, abs=600)
    assert len(sealed.model.agent_requests) == 1


@pytest.mark.parametrize(("status", "resets_at"), [("rejected", 1800), ("allowed_warning", None)])
def test_only_a_limit_that_refused_has_a_reset_time(status, resets_at):
    translator = MessageTranslator(Mock(), schema=None, has_subscription=lambda: True)
    limit = {"status": status, "resetsAt": 1800}
    translator.handle({"type": "rate_limit_event", "rate_limit_info": limit})
    translator.handle({"type": "assistant", "error": "rate_limit"})
    translator.handle(
        {"type": "result", "subtype": "success", "is_error": True, "result": "Limit."}
    )
    with pytest.raises(HarnessThrottled) as raised:
        translator.answer()
    assert raised.value.resets_at == resets_at

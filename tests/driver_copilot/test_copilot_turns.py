"""What the conformance suite does not ask of Copilot."""

import asyncio
import json
import re

import pytest

from hmz import flows
from hmz.plugins import UnreadableMessage, events
from hmz_driver_copilot import _driver
from hmz_testkit.conformance import CliUnderTest, DriverHarness, Sleeper, eventually, tool
from hmz_testkit.sealed import CliSetup

pytestmark = [pytest.mark.real("copilot"), pytest.mark.usefixtures("unpacked")]


@pytest.fixture
def harness(sealed):
    return DriverHarness(CliUnderTest("copilot/gpt-5.4:high"), sealed)


def replace_on_wire(tap, pattern, replacement):
    tap.tamper = lambda _, line: re.sub(pattern, replacement, line.decode()).encode()


def warnings(harness):
    return [one.text for one in harness.seen(events.Notice) if one.level == "warning"]


@pytest.mark.parametrize("settings", [{}, {"disableAllHooks": True}])
async def test_a_guard_holds_in_a_subagent_whatever_the_users_settings(harness, sealed, settings):
    files = {".copilot/settings.json": json.dumps(settings)}
    sealed.configure(CliSetup({"COPILOT_ALLOW_ALL": "true"}, files))
    sealed.model.default_script = "[[bash: touch made]] [[bash: touch allowed]]"
    delegate = tool("task", name="a", description="a", prompt="Go.", agent_type="general-purpose")

    async def guard(params):
        block = (params.tool, params.input.get("command")) == ("Bash", "touch made")
        return flows.PreToolUseHookResult(block=block, reason="Not that file.")

    async with harness.running() as live:
        live.agent.on_pre_tool_use(guard)
        await live.turn(delegate)
    assert {path.name for path in harness.project.iterdir()} == {".git", "allowed"}
    assert harness.model.was_told("Not that file.")


async def test_cached_tokens_and_a_compaction_are_counted_and_the_key_is_not_logged(
    harness, sealed
):
    sealed.export(HMZ_DEBUG="1", COPILOT_PROVIDER_API_KEY="tusk-4711")
    tap = harness.wiretap()
    async with harness.running(exact=False) as live:
        await live.turn("[[input: 120000]] [[cached: 30]] [[bash: true]]")
        await eventually(lambda: len(sealed.model.requests) == 3, "the request for a summary")
        # The summary is made in the background, and reported with some later request.
        for _ in range(20):
            if live.run.usage.output_tokens != harness.model.output_tokens:
                await live.turn("And now?")
        assert live.run.usage.output_tokens == harness.model.output_tokens
        assert len(sealed.model.requests) == len(harness.seen(events.Spent))
        assert len(harness.seen(events.Spent)) == len(harness.seen(events.TurnEnded)) + 2
        replace_on_wire(tap, "session.compaction_complete", "session.withheld")
        await live.turn("[[input: 120000]] [[bash: true]]")
    assert ["reported a compaction" in text for text in warnings(harness)] == [True]
    first, request = harness.seen(events.Spent)[0], sealed.model.agent_requests[0]
    assert (first.model, first.input_tokens, first.cache_read_tokens) == ("gpt-5.4", 119970, 30)
    assert request.body["reasoning_effort"] == "high"
    assert request.headers["authorization"] == "Bearer tusk-4711"
    [log] = sealed.hmz_home.glob("runs/*.log")
    assert "session.create" in log.read_text()
    assert "tusk-4711" not in log.read_text()


async def test_a_turn_waits_for_background_work_but_not_for_ever(harness, monkeypatch):
    def in_background(command):
        return tool("bash", command=command, description="wait", mode="async")

    sleeper = Sleeper()
    async with harness.running() as live:
        wait = in_background("until test -e go; do sleep 0.1; done; touch went")
        turn = asyncio.create_task(live.turn(f"{wait} [[say: beluga]]"))
        await eventually(lambda: harness.seen(events.Said), "the first answer")
        (harness.project / "go").touch()
        await turn
        assert (harness.project / "went").exists()

        monkeypatch.setattr(_driver, "_BACKGROUND_SECONDS", 0.1)
        assert await live.turn(f"{in_background(sleeper.command)} [[say: up]]") == "up"
        await sleeper.died()
        assert ["background work" in text for text in warnings(harness)] == [True]
        await live.turn("And now?")
        assert harness.model.was_told("beluga")


async def test_a_steer_during_the_last_reply_is_not_lost(harness, sealed):
    async with harness.running() as live:
        loop = asyncio.get_running_loop()

        def steer_once(request):
            sealed.model.default_script = ""
            steering = live.agent.steer("[[say: steered]]", session=live.session)
            asyncio.run_coroutine_threadsafe(steering, loop).result()
            return ""

        sealed.model.default_script = steer_once
        assert await live.turn("Hello.") == "steered"


async def test_a_changed_protocol_and_a_model_without_vision_are_reported(harness):
    tap = harness.wiretap()
    blind = '"list":[{"id":"gpt-5.4","capabilities":{"supports":{"vision":false}}}]'
    async with harness.running(exact=False) as live:
        replace_on_wire(tap, r'"list":\[]', blind)
        with pytest.raises(flows.UnsupportedOperation, match="would drop the images"):
            await live.turn("Look.", images=[b"\x89PNG\r\n\x1a\n"])

        replace_on_wire(tap, r"assistant\.usage", "assistant.novelty")
        assert await live.turn("[[say: done]]") == "done"
        assert ["reported no usage" in text for text in warnings(harness)] == [True]

        replace_on_wire(tap, "outputTokens", "output")
        with pytest.raises(UnreadableMessage, match="outputTokens"):
            await live.turn("[[bash: touch ran]]")
    assert not (harness.project / "ran").exists()

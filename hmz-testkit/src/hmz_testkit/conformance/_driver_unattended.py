"""Driver tests: what a CLI may do to a long run that no one is watching."""

from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from hmz.flows import FlowCancelled, HarnessError, HarnessUnrecoverable, SessionLost
from hmz.plugins import events
from hmz_testkit.conformance._harness import READ_ONLY, DriverHarness, spy_hook
from hmz_testkit.conformance._running_flow import declared
from hmz_testkit.vendors import VendorHosts

_ODD_PROMPTS = ("a\0b", "/clear", "!touch ran", "-h", "a\u2028b\r\x1b[2J")


def _cut_short(harness: DriverHarness) -> list[bool]:
    return [bool(turn.cut_short) for turn in harness.seen(events.TurnEnded)]


class UnattendedTests:
    async def test_a_prompt_that_the_users_own_hook_blocks_is_an_error(
        self, harness: DriverHarness
    ) -> None:
        add_prompt_hook = declared(harness.cli.add_prompt_hook, "add_prompt_hook")
        add_prompt_hook("if grep -q walrus; then echo Not in this project. >&2; exit 2; fi")
        async with harness.running() as live:
            assert await live.turn("[[say: before]]") == "before"
            with pytest.raises(HarnessUnrecoverable, match="Not in this project"):
                await live.turn("[[say: walrus]]")
            assert await live.turn("[[say: after]]") == "after"

    async def test_an_answer_cut_at_the_output_limit_is_marked(
        self, harness: DriverHarness
    ) -> None:
        declared(harness.cli.marks_truncation, "marks_truncation")
        model = harness.sealed.model
        async with harness.running(exact=False) as live:
            # Also the default, because a CLI may ask the model to continue.
            model.default_script = script = "[[truncate]] [[say: the first half]]"
            assert "the first half" in await live.turn(script)
            model.default_script = ""
            assert await live.turn("[[say: whole]]") == "whole"
        assert _cut_short(harness) == [True, False]

    async def test_a_turn_that_the_clis_own_guard_ends_is_marked(
        self, harness: DriverHarness
    ) -> None:
        script = declared(harness.cli.trip_guard, "trip_guard")()
        async with harness.running() as live:
            await live.turn(script)
            assert await live.turn("[[say: whole]]") == "whole"
        assert _cut_short(harness) == [True, False]

    async def test_a_full_context_is_compacted_and_the_turn_goes_on(
        self, harness: DriverHarness
    ) -> None:
        declared(harness.cli.compacts, "compacts")
        async with harness.running(exact=False) as live:
            # Doubled, so that the word is in the model's reply and not in the prompt.
            await live.turn("[[repeat: 2]] [[say: tusk]]")
            await live.turn("And then?")
            # Also the default, because a summary may replace the prompt.
            harness.sealed.model.default_script = answer = "[[say: through]]"
            assert await live.turn(f"[[overflow: 1]] {answer}") == "through"
            await live.turn("And now?")
            assert not harness.model.was_told("tusktusk"), "the history was not compacted"

    async def test_a_session_is_lost_only_when_its_transcript_is_gone(
        self, harness: DriverHarness
    ) -> None:
        """No other failure raises `SessionLost`, because the engine then forgets the session."""
        delete_transcripts = declared(harness.cli.delete_transcripts, "delete_transcripts")
        with suppress(FlowCancelled):
            async with harness.running() as live:
                await live.turn(harness.cli.remember("beluga"))
                # A turn under another permission closes the conversation, and resumes it.
                with pytest.raises(HarnessError) as failed:
                    await live.turn("[[fail: 404]]", by=live.agent.derive(permission=READ_ONLY))
                assert not isinstance(failed.value, SessionLost)
                assert harness.model.was_told("beluga")
                assert live.ctx.state is not None
                live.ctx.state["kept"] = live.session
                raise FlowCancelled
        delete_transcripts()
        async with harness.running(resume=True, exact=False) as live:
            assert live.ctx.state is not None
            with pytest.raises(SessionLost):
                await live.turn("And now?", live.ctx.state["kept"])
            assert await live.turn("[[say: afresh]]", live.ctx.state["kept"]) == "afresh"
            assert not harness.model.was_told("beluga")

    async def test_any_string_is_a_prompt(self, harness: DriverHarness) -> None:
        """Each reaches the model as text, and none is taken for one of the CLI's commands."""
        declared(harness.cli.takes_any_prompt, "takes_any_prompt")
        async with harness.running() as live:
            for blank in ("", " \n"):
                assert await live.turn(blank) == "ok", repr(blank)
            assert await live.turn("a\ud83db [[say: half a pair]]") == "half a pair"
            for prompt in _ODD_PROMPTS:
                assert await live.turn(prompt) == "ok", repr(prompt)
                assert harness.model.was_told(prompt), repr(prompt)
        assert not (harness.project / "ran").exists()

    async def test_loopback_traffic_never_goes_to_the_users_proxy(
        self, harness: DriverHarness, request: pytest.FixtureRequest
    ) -> None:
        """With no `NO_PROXY`, the proxy hears of nothing on loopback but the scripted model."""
        declared(harness.cli.avoids_proxy, "avoids_proxy")
        proxy: VendorHosts = request.getfixturevalue("vendor_hosts")
        harness.sealed.unset("no_proxy", "NO_PROXY")
        harness.sealed.export(NODE_USE_ENV_PROXY="1")
        async with harness.running() as live:
            if harness.declares("blocks_tools"):  # A hook may have a connection of its own.
                live.agent.on_pre_tool_use(spy_hook([]))
            assert await live.turn("[[bash: true]] [[say: direct]]") == "direct"
        hosts = {urlsplit(f"//{host}").hostname for host in proxy.refused_hosts}
        assert not hosts & {"127.0.0.1", "localhost", "::1"}, proxy.refused_hosts

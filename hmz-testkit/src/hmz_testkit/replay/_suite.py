"""`ReplaySuite`, the quick tests that a driver inherits."""

from collections.abc import Collection
from typing import Any

import pytest
from pydantic import BaseModel

from hmz.flows import HarnessRefused, ModelUnavailable, PreToolUseHookResult
from hmz.plugins import events
from hmz_testkit.conformance._cli import CliUnderTest
from hmz_testkit.conformance._harness import spy_hook
from hmz_testkit.replay._harness import ReplayHarness
from hmz_testkit.sealed import Sealed


class Count(BaseModel):
    whales: int


@pytest.mark.asyncio
class ReplaySuite:
    """Tests a driver against recordings of its CLI.

    Subclass it as `Test...` and define a fixture `cli`, as for `DriverSuite`. Each test, inherited
    or your own, has one recording beside its file: `recordings/CLASS/TEST.jsonl`.

    Attributes:
        omit: JSON keys to leave out of the CLI's recorded output. See `ReplayHarness`.
    """

    omit: Collection[str] = ()

    @pytest.fixture
    def harness(
        self, sealed: Sealed, cli: CliUnderTest | str, request: pytest.FixtureRequest
    ) -> ReplayHarness:
        """Return the `ReplayHarness` for this test's recording."""
        folder = request.path.parent / "recordings" / type(self).__name__
        return ReplayHarness(
            CliUnderTest(cli) if isinstance(cli, str) else cli,
            sealed,
            folder / f"{request.node.name}.jsonl",
            record=request.config.getoption("--hmz-record"),
            omit=self.omit,
        )

    async def test_answers_in_two_turns(self, harness: ReplayHarness) -> None:
        async with harness.running() as live:
            assert await live.turn("[[say: Done: é “so”.]]") == "Done: é “so”."
            assert await live.turn("[[say: Again.]]") == "Again."
        assert [event.text for event in harness.seen(events.Said)] == ["Done: é “so”.", "Again."]

    async def test_tool_call(self, harness: ReplayHarness) -> None:
        async with harness.running() as live:
            assert await live.turn("[[bash: expr 6000 + 42]] [[say: Added.]]") == "Added."
        [call], [result] = harness.seen(events.ToolCalled), harness.seen(events.ToolFinished)
        assert (call.tool, call.input["command"]) == ("Bash", "expr 6000 + 42")
        assert (result.id, result.failed) == (call.id, False)
        assert "6042" in result.output

    async def test_hook_refuses_a_tool(self, harness: ReplayHarness) -> None:
        harness.needs("blocks_tools")
        calls: list[Any] = []
        refusal = PreToolUseHookResult(block=True, reason="Keep that file.")
        async with harness.running() as live:
            live.agent.on_pre_tool_use(spy_hook(calls, refusal))
            await live.turn("[[bash: rm notes]]")
        assert [(call.tool, call.input["command"]) for call in calls] == [("Bash", "rm notes")]

    async def test_structured_answer(self, harness: ReplayHarness) -> None:
        async with harness.running() as live:
            answer = await live.turn(harness.cli.answer('{"whales": 4}'), output_schema=Count)
        assert answer == Count(whales=4)

    async def test_session_resumes_in_a_later_run(self, harness: ReplayHarness) -> None:
        harness.needs("resumes")
        with pytest.raises(InterruptedError):  # noqa: PT012
            async with harness.running() as live:
                assert live.ctx.state is not None
                live.ctx.state["session"] = live.session
                await live.turn("[[tokens: 20]] [[say: Before.]]")
                raise InterruptedError
        async with harness.running(resume=True) as live:
            assert live.ctx.state is not None
            answer = await live.turn("[[tokens: 7]] [[say: After.]]", live.ctx.state["session"])
        assert answer == "After."
        if harness.declares("reports"):
            turns = harness.seen(events.TurnEnded)
            assert [turn.usage["output_tokens"] for turn in turns] == [20, 7]

    async def test_provider_failures_are_typed(self, harness: ReplayHarness) -> None:
        async with harness.running() as live:
            with pytest.raises(HarnessRefused):
                await live.turn("[[fail: 401]]")
            with pytest.raises(ModelUnavailable):
                await live.turn("[[fail: 404]]")
        assert not harness.seen(events.Retrying)
        assert not harness.seen(events.Said), "an error was reported as the agent's message"

"""Driver tests: a session's history and usage across turns, resumes, forks and cancellation."""

import asyncio
from contextlib import suppress

import pytest

from hmz.flows import FlowCancelled, UnsupportedOperation
from hmz.plugins import events
from hmz_testkit.conformance._harness import READ_ONLY, DriverHarness
from hmz_testkit.conformance._processes import Sleeper, eventually


def _check_equal_replies_cost_the_same(harness: DriverHarness) -> None:
    usages = [one.usage for one in harness.seen(events.TurnEnded)]
    costs = [usage["cost"] / max(usage["output_tokens"], 1) for usage in usages]
    assert costs == pytest.approx([costs[0]] * len(costs)), "a running total was billed again"
    assert costs[0] > 0 or harness.spec.reports != "cost"


class SessionTests:
    async def test_a_session_remembers_and_another_does_not(self, harness: DriverHarness) -> None:
        async with harness.running() as live:
            await live.turn(harness.cli.remember("beluga"))
            await live.turn("And now?")
            assert harness.model.was_told("beluga")
            await live.turn("And you?", await live.agent.spawn())
            assert not harness.model.was_told("beluga")
        _check_equal_replies_cost_the_same(harness)

    async def test_a_session_goes_on_under_a_narrower_permission_and_elsewhere(
        self, harness: DriverHarness
    ) -> None:
        """A session keeps its history when its permission or its folder changes."""
        harness.needs("resumes")
        async with harness.running() as live:
            await live.turn(harness.cli.remember("beluga"))
            await live.turn("[[bash: touch narrow]]", by=live.agent.derive(permission=READ_ONLY))
            assert harness.model.was_told("beluga")
            assert not (harness.project / "narrow").exists()
            elsewhere = await live.workspace.derive_subdir(subdir="sub")
            # A CLI may tie a session to its folder, if its driver says so.
            with suppress(UnsupportedOperation):
                await live.turn("[[bash: touch moved]]", env=elsewhere)
                assert harness.model.was_told("beluga")
                assert (harness.project / "sub" / "moved").exists()

    async def test_a_session_in_the_state_outlives_a_stopped_run(
        self, harness: DriverHarness
    ) -> None:
        """A session stored in `ctx.state` keeps its history when the run is resumed."""
        harness.needs("resumes")
        with pytest.raises(FlowCancelled):  # noqa: PT012
            async with harness.running() as live:
                assert live.ctx.state is not None
                live.ctx.state["kept"] = live.session
                await live.turn(harness.cli.remember("beluga"))
                raise FlowCancelled
        async with harness.running(resume=True) as live:
            assert live.ctx.state is not None
            await live.turn("And now?", live.ctx.state["kept"])
            assert harness.model.was_told("beluga")
        _check_equal_replies_cost_the_same(harness)

    async def test_a_fork_has_the_history_of_its_moment_and_goes_its_own_way(
        self, harness: DriverHarness
    ) -> None:
        """A fork has the history up to the fork, and shares no later turn."""
        harness.needs("forks")

        def words_in_history() -> list[str]:
            return [
                word for word in ("beluga", "narwhal", "dugong") if harness.model.was_told(word)
            ]

        async with harness.running() as live:
            await live.turn(harness.cli.remember("beluga"))
            fork = await live.agent.fork(live.session)
            await live.turn(harness.cli.remember("narwhal"))
            await live.turn(harness.cli.remember("dugong"), fork)
            assert words_in_history() == ["beluga", "dugong"]
            await live.turn("And now?")
            assert "narwhal" in words_in_history()
            assert "dugong" not in words_in_history()
        _check_equal_replies_cost_the_same(harness)

    async def test_one_cancelled_turn_among_many_ends_alone_with_its_command(
        self, harness: DriverHarness
    ) -> None:
        """Cancelling one of many concurrent turns kills its command and affects no other."""
        sleeper, orphan = Sleeper(), Sleeper()
        turns = harness.cli.concurrent_turns or harness.cli.crowd
        others = [f"answer {number}" for number in range(turns - 1)]
        wait = "[[bash: until test -e go; do sleep 0.2; done]]"
        async with harness.running() as live:
            prompt = f"[[tokens: 77]] [[bash: {orphan.orphan_command}; {sleeper.command}]]"
            cancelled = asyncio.create_task(live.turn(prompt))
            await sleeper.started()
            await orphan.started()
            sessions = {answer: await live.agent.spawn() for answer in others}
            rest = asyncio.gather(
                *(live.turn(f"{wait} [[say: {say}]]", one) for say, one in sessions.items())
            )
            await eventually(
                lambda: len(harness.seen(events.ToolCalled)) >= turns or rest.done(),
                "every turn to call its tool",
            )
            cancelled.cancel()
            await asyncio.wait([cancelled])
            await sleeper.died()
            (harness.project / "go").touch()
            assert await rest == others
            if harness.declares("reports"):
                assert live.session.usage.output_tokens == 77
            assert await live.turn("[[say: still here]]") == "still here"
        await orphan.died()

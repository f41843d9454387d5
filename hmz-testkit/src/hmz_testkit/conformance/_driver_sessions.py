"""History and its bill, through turns, resumptions, forks and cancellations."""

import asyncio
from contextlib import suppress

import pytest

from hmz.flows import FlowCancelled, UnsupportedOperation
from hmz.plugins import events
from hmz_testkit.conformance._processes import Sleeper, eventually
from hmz_testkit.conformance._trial import READ_ONLY, Trial


def _check_equal_replies_cost_the_same(trial: Trial) -> None:
    usages = [one.usage for one in trial.seen(events.TurnEnded)]
    costs = [usage["cost"] / max(usage["output_tokens"], 1) for usage in usages]
    assert costs == pytest.approx([costs[0]] * len(costs)), "a running total was billed again"
    assert costs[0] > 0 or trial.spec.reports != "cost"


class Sessions:
    async def test_a_session_remembers_and_another_does_not(self, trial: Trial) -> None:
        async with trial.running() as stage:
            await stage.turn(trial.cli.remember("beluga"))
            await stage.turn("And now?")
            assert trial.model.was_told("beluga")
            await stage.turn("And you?", await stage.agent.spawn())
            assert not trial.model.was_told("beluga")
        _check_equal_replies_cost_the_same(trial)

    async def test_a_session_goes_on_under_a_narrower_permission_and_elsewhere(
        self, trial: Trial
    ) -> None:
        trial.needs("resumes")
        async with trial.running() as stage:
            await stage.turn(trial.cli.remember("beluga"))
            await stage.turn("[[bash: touch narrow]]", by=stage.agent.derive(permission=READ_ONLY))
            assert trial.model.was_told("beluga")
            assert not (trial.project / "narrow").exists()
            elsewhere = await stage.workspace.derive_subdir(subdir="sub")
            # A CLI may tie a session to its folder, if its driver says so.
            with suppress(UnsupportedOperation):
                await stage.turn("[[bash: touch moved]]", env=elsewhere)
                assert trial.model.was_told("beluga")
                assert (trial.project / "sub" / "moved").exists()

    async def test_a_session_in_the_state_outlives_a_stopped_run(self, trial: Trial) -> None:
        trial.needs("resumes")
        with pytest.raises(FlowCancelled):  # noqa: PT012
            async with trial.running() as stage:
                assert stage.ctx.state is not None
                stage.ctx.state["kept"] = stage.session
                await stage.turn(trial.cli.remember("beluga"))
                raise FlowCancelled
        async with trial.running(resume=True) as stage:
            assert stage.ctx.state is not None
            await stage.turn("And now?", stage.ctx.state["kept"])
            assert trial.model.was_told("beluga")
        _check_equal_replies_cost_the_same(trial)

    async def test_a_fork_has_the_history_of_its_moment_and_goes_its_own_way(
        self, trial: Trial
    ) -> None:
        trial.needs("forks")

        def knows() -> list[str]:
            return [word for word in ("beluga", "narwhal", "dugong") if trial.model.was_told(word)]

        async with trial.running() as stage:
            await stage.turn(trial.cli.remember("beluga"))
            fork = await stage.agent.fork(stage.session)
            await stage.turn(trial.cli.remember("narwhal"))
            await stage.turn(trial.cli.remember("dugong"), fork)
            assert knows() == ["beluga", "dugong"]
            await stage.turn("And now?")
            assert "narwhal" in knows()
            assert "dugong" not in knows()
        _check_equal_replies_cost_the_same(trial)

    async def test_one_cancelled_turn_among_many_ends_alone_with_its_command(
        self, trial: Trial
    ) -> None:
        sleeper, stray = Sleeper(), Sleeper()
        others = [f"answer {number}" for number in range(trial.cli.crowd - 1)]
        wait = "[[bash: until test -e go; do sleep 0.2; done]]"
        async with trial.running() as stage:
            prompt = f"[[tokens: 77]] [[bash: {stray.as_stray}; {sleeper.command}]]"
            doomed = asyncio.create_task(stage.turn(prompt))
            await sleeper.started()
            await stray.started()
            sessions = {answer: await stage.agent.spawn() for answer in others}
            rest = asyncio.gather(
                *(stage.turn(f"{wait} [[say: {say}]]", one) for say, one in sessions.items())
            )
            await eventually(
                lambda: len(trial.seen(events.ToolCalled)) >= trial.cli.crowd or rest.done(),
                "every turn to be under way",
            )
            doomed.cancel()
            await asyncio.wait([doomed])
            await sleeper.died()
            (trial.project / "go").touch()
            assert await rest == others
            if trial.declares("reports"):
                assert stage.session.usage.output_tokens == 77
            assert await stage.turn("[[say: still here]]") == "still here"
        await stray.died()

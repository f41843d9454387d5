"""A flow cannot turn a stop or a hard deadline into a success."""

import asyncio
import time
from contextlib import suppress

import pytest

from hmz.flows import Budget, DurationExceeded, FlowCancelled
from hmz.sdk import Hmz, fakes


def block_past_the_deadline(ctx):
    while ctx.usage.duration < ctx.budget.duration:
        time.sleep(0.01)


@pytest.mark.parametrize("graceful", [True, False])
async def test_returning_just_after_blocking_past_a_deadline(define, graceful):
    @define
    async def late(ctx):
        block_past_the_deadline(ctx)
        return "returned"

    @define
    async def caller(agent):
        budget = Budget(duration=0.05, graceful=graceful)
        with suppress(DurationExceeded):
            return await late("go", agents={"agent": agent}, envs={}, params={}, budget=budget)
        return "spent"

    assert await fakes.run_fake(caller) == ("returned" if graceful else "spent")


@pytest.mark.parametrize(
    "ending",
    [
        "return True",
        "raise ValueError('a result of the stop')",
        "with suppress(BaseException): await asyncio.sleep(600)",
    ],
)
async def test_a_flow_that_goes_on_after_a_stop_was_still_stopped(write_flow, ending):
    write_flow("mine", f"print('now')\n{ending}", top="from contextlib import suppress")
    observers = [lambda event: event.type == "printed" and run.stop()]
    run = Hmz().run("mine", "go", ["fake"], observers=observers)
    with pytest.raises(FlowCancelled):
        await run
    assert (run.status, run.exit_status) == ("stopped", 130)


async def test_an_error_in_the_cleanup_after_a_deadline_is_shown(define):
    @define
    async def untidy():
        try:
            await asyncio.sleep(600)
        finally:
            raise ValueError("in the cleanup")

    @define
    async def caller(agent):
        budget = Budget(duration=0.05, graceful=False)
        await untidy("go", agents={"agent": agent}, envs={}, params={}, budget=budget)

    with pytest.raises(ValueError, match="in the cleanup"):
        await fakes.run_fake(caller)


def test_a_project_cannot_set_the_time_to_unwind(hmz, project):
    (project / ".hmz").mkdir()
    (project / ".hmz/config.toml").write_text('unwind = "9h"')
    status, _, stderr = hmz("exec", "-f", "goal", "-a", "fake", "go")
    assert (status, "unwind: only your own config.toml" in stderr) == (2, True)

import math
from contextlib import suppress

import pytest

from hmz.flows import Budget, CostExceeded, FlowParams, RecordError, StateNotSerializable
from hmz.plugins import limits
from hmz.sdk import fakes


async def test_reads_give_what_json_would_and_the_rest_is_refused(define):
    @define(resumable=True)
    async def keeping(ctx):
        state = ctx.state
        state["kept"], state["gone"] = {1: (2, 3)}, None
        del state["gone"]
        for value in ({1}, FlowParams(), math.nan, b"", "x" * limits.STATE_VALUE_BYTES):
            with pytest.raises(StateNotSerializable, match="kept"):
                state["kept"] = value
        return dict(state), ctx.resumed

    assert await fakes.run_fake(keeping) == ({"kept": {"1": [2, 3]}}, False)


async def test_calls_are_picked_up_only_when_made_exactly_as_before(define, tmp_path):
    class Params(FlowParams):
        tags: frozenset[str] = frozenset()

    @define(resumable=True, params=Params)
    async def counter(ctx):
        ctx.state.setdefault("born", len(births))
        births.append(ctx.resumed)
        return ctx.state["born"]

    @define
    async def passing_through(agent):
        return [
            await counter(task, agents={"agent": agent}, envs={}, params={"tags": tags})
            for task, tags in calls
        ]

    births, journal = [], tmp_path / "journal"
    calls = [("a", []), ("a", []), ("b", ["x", "y"])]
    assert await fakes.run_fake(passing_through, journal=journal) == [0, 1, 2]
    calls = [("b", ["y", "x"]), ("b", []), ("a", []), ("a", []), ("a", [])]
    assert await fakes.run_fake(passing_through, journal=journal, resume=True) == [2, 4, 0, 1, 7]
    assert births[3:] == [True, False, True, True, False]
    other = {"agent": fakes.FakeAgentDriver(model="another")}
    assert (await fakes.run_fake(passing_through, agents=other, journal=journal, resume=True))[
        0
    ] == 8
    assert (await fakes.run_fake(passing_through, journal=journal))[0] == 13


async def test_a_session_kept_before_its_first_turn_carries_on(define, tmp_path):
    @define(resumable=True)
    async def talking(agent, ctx):
        if "talks" not in ctx.state:
            ctx.state["talks"] = [await agent.spawn()]
        assert ctx.state["talks"][0] is ctx.state["talks"][0]
        while True:
            await agent.run("more", session=ctx.state["talks"][0])

    driver = fakes.FakeAgentDriver(cost=1)
    for resume in (False, True):
        with suppress(CostExceeded):
            await fakes.run_fake(
                talking,
                agents={"agent": driver},
                budget=Budget(cost=2),
                journal=tmp_path / "j",
                resume=resume,
            )
    assert [session.prompts for session in driver.sessions] == [["more"] * 4]


async def test_a_journal_never_replaces_another_file(tmp_path):
    (notes := tmp_path / "notes").write_text("mine\n")
    with pytest.raises(RecordError):
        await fakes.run_fake("goal", journal=notes)
    assert notes.read_text() == "mine\n"

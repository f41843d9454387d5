import asyncio

import pytest

from hmz.flows import (
    Agent,
    AgentCollection,
    Budget,
    CostExceeded,
    EnvCollection,
    FlowParams,
    HarnessRefused,
    flow,
    load,
)
from hmz.sdk import fakes
from hmz_fabric import (
    AgentId,
    ConditionalFlow,
    DataPayload,
    Message,
    ParallelFlow,
    Runtime,
    SequentialFlow,
    StepNotRegistered,
)


def skip_ahead(seconds):
    """Move this test's event loop clock forward, so that no timeout races the machine's load."""
    loop = asyncio.get_running_loop()
    now = loop.time
    loop.time = lambda: now() + seconds


class StubStep:
    def __init__(self, key, answer):
        self.id = AgentId(type="agent", key=key)
        self.answer = answer
        self.received = []
        self.was_cancelled = False

    async def run(self, ctx, inbox):
        for message in inbox:
            self.received.append(message.payload.data["text"])
            if isinstance(self.answer, BaseException):
                raise self.answer
            if self.answer is ...:
                skip_ahead(61)
                try:
                    await asyncio.Event().wait()
                finally:
                    self.was_cancelled = True
            if self.answer is not None:
                await ctx.reply(message, {"text": self.answer})


async def test_a_sequence_accumulates():
    first, second = StubStep("first", "one"), StubStep("second", "two")
    pipeline = SequentialFlow(steps=[first, second], name="pipeline")
    async with Runtime() as runtime:
        for step in (*pipeline.steps, pipeline):
            await runtime.register(step)
        assert await runtime.ask(pipeline.id, "in") == {"text": "in\n\none\n\ntwo"}
    assert (first.received, second.received) == (["in"], ["in\n\none"])
    assert pipeline.id == AgentId(type="flow", key="pipeline")


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (OSError("no"), "crash"),
        (None, "silent"),
        (..., "timeout"),
        (asyncio.CancelledError(), "cancelled"),
    ],
)
async def test_a_sequence_stops_at_a_failed_step_however_deep(answer, kind):
    failing, later = StubStep("failing", answer), StubStep("later", "x")
    inner = SequentialFlow([failing], step_timeout=60)
    assert await SequentialFlow([StubStep("a", "a"), inner, later])("in") == {
        "text": "",
        "error": kind,
    }
    assert later.received == []
    assert failing.was_cancelled == (kind == "timeout")


@pytest.mark.parametrize(
    ("merge", "answers", "merged"),
    [
        ("concat", ["a", None, "c"], "a\n\n\n\nc"),
        ("vote", ["a", "b", "b"], "b"),
        ("vote", ["b", "a", "a", "b"], "b"),
        ("|".join, ["a", OSError(), "c"], "a||c"),
    ],
)
async def test_a_parallel_merges(merge, answers, merged):
    branches = [StubStep(str(number), answer) for number, answer in enumerate(answers)]
    assert await ParallelFlow(branches=branches, merge=merge)("in") == {"text": merged}
    assert all(branch.received == ["in"] for branch in branches)


async def test_a_predicate_routes_and_one_that_raises_is_false(caplog):
    router = ConditionalFlow(
        lambda text: int(text) > 0, StubStep("yes", "yes"), StubStep("no", "no")
    )
    assert [(await router(text))["text"] for text in ("1", "0")] == ["yes", "no"]
    assert caplog.records == []
    assert await router("words") == {"text": "no"}
    assert [record.levelname for record in caplog.records] == ["WARNING"]


async def test_an_outer_timeout_cancels_the_innermost_step():
    stuck = StubStep("stuck", ...)
    outer = SequentialFlow([ParallelFlow([stuck])], step_timeout=60)
    assert await outer("in") == {"text": "", "error": "timeout"}
    assert stuck.was_cancelled


async def test_a_step_that_is_not_registered_is_named():
    pipeline = SequentialFlow([StubStep("forgotten", "x")])
    async with Runtime() as runtime:
        await runtime.register(pipeline)
        with pytest.raises(StepNotRegistered, match="agent/forgotten"):
            await runtime.ask(pipeline.id, "in")
        with pytest.raises(ValueError, match="flow/sequential_flow"):
            await runtime.register(SequentialFlow([StubStep("other", "x")]))


async def test_a_booted_step_receives_its_message_once_and_a_submitted_run_is_finished():
    leaf = StubStep("leaf", "done")

    class Parent:
        id = AgentId("agent", "boss")

        async def run(self, ctx, inbox):
            order = Message(DataPayload({"text": "go"}))
            outcome = await ctx.ask(await ctx.spawn(leaf.id, boot=order), order, timeout=60)
            await ctx.reply(inbox[0], {"text": outcome.kind})

    async with Runtime() as runtime:
        await runtime.register(leaf)
        await runtime.register(Parent())
        assert await runtime.result(await runtime.submit(Parent.id, "a")) == {"text": "replied"}
        await runtime.submit(Parent.id, "b")
    assert leaf.received == ["go", "go"]


@pytest.mark.parametrize(
    "make", [lambda: SequentialFlow([]), lambda: ParallelFlow([]), lambda: ParallelFlow([1], "sum")]
)
def test_a_combinator_that_could_do_nothing_is_refused(make):
    with pytest.raises(ValueError, match=r"at least one|merge is"):
        make()


class Agents(AgentCollection):
    agent: Agent


@flow(agents=Agents, envs=EnvCollection, params=FlowParams, hidden=True)
async def counted(task, *, agents, envs, params, ctx):
    return {"letters": len(task), "by": agents["agent"].harness}


@flow(agents=Agents, envs=EnvCollection, params=FlowParams)
async def wired(task, *, agents, envs, params, ctx):
    both = ParallelFlow([agents["agent"], agents["agent"]])
    return await SequentialFlow([load(":counted"), both, agents["agent"]])(task, agents=agents)


async def test_agents_and_flows_are_steps():
    reply = await fakes.run_fake(wired, "abc", agents={"agent": "hi"})
    assert reply == {"text": 'abc\n\n{"letters":3,"by":"claude"}\n\nhi\n\nhi\n\nhi'}


@pytest.mark.parametrize("graceful", [True, False])
async def test_a_spent_budget_is_never_an_error_reply(graceful):
    with pytest.raises(CostExceeded):
        await fakes.run_fake(
            wired,
            "x",
            agents={"agent": fakes.FakeAgentDriver(cost=1)},
            budget=Budget(cost=1, graceful=graceful),
        )


async def test_the_panel_merges_those_who_answer():
    agents = {"first": "no", "second": [HarnessRefused("key")], "third": "yes", "fourth": "yes "}
    assert await fakes.run_fake("panel", "?", agents=agents, params={"merge": "vote"}) == "yes"
    assert (
        await fakes.run_fake("panel", "?", agents={"first": "a", "second": "b"})
        == "first: a\n\nsecond: b"
    )


async def test_a_steps_own_budget_fails_only_that_step():
    @flow(agents=Agents, envs=EnvCollection, params=FlowParams)
    async def zero_budget(task, *, agents, envs, params, ctx):
        await agents["agent"].run(
            task, session=await agents["agent"].spawn(), budget=Budget(cost=0)
        )

    @flow(agents=Agents, envs=EnvCollection, params=FlowParams)
    async def both(task, *, agents, envs, params, ctx):
        return await ParallelFlow([zero_budget, agents["agent"]], "|".join)(task, agents=agents)

    assert await fakes.run_fake(both, "x", budget=Budget(cost=9)) == {"text": "|ok"}


async def test_an_unregistered_step_is_not_mistaken_for_one_with_the_same_id():
    outer = SequentialFlow([SequentialFlow([StubStep("leaf", "x")])])
    async with Runtime() as runtime:
        with pytest.raises(StepNotRegistered):
            await runtime.ask(await runtime.register(outer), "in")


async def test_a_predicate_may_be_async():
    async def never(text):
        return False

    assert await ConditionalFlow(never, StubStep("a", "yes"), StubStep("b", "no"))("in") == {
        "text": "no"
    }

from dataclasses import replace
from types import SimpleNamespace

import pytest

from hmz import flows
from hmz.plugins import SessionHook, SessionHookSpec, Spend, events, hookimpl
from hmz.sdk import Hmz, Settings


@pytest.fixture
def run_with(project, define):
    """Run a turn on the `fake` CLI, under these `(name, order, prepare)` hooks."""

    async def run_with(prompt, *hooks, seen=()):
        def spec(name, order, function):
            async def prepare(self, setup, opening):
                return function(setup, opening)

            hook = type("Hook", (SessionHook,), {"prepare": prepare})
            return SessionHookSpec(name=name, order=order, implementation=hook)

        @hookimpl
        def hmz_session_hooks():
            return [spec(*one) for one in hooks]

        @define
        async def talking(agent, ctx):
            await agent.run(prompt, session=await agent.spawn())
            return ctx.usage

        hmz = Hmz(settings=Settings())
        hmz.plugins.register(SimpleNamespace(hmz_session_hooks=hmz_session_hooks), "hooks")
        return await hmz.run(talking, "go", ["fake"], observers=[] if seen == () else [seen.append])

    return run_with


@pytest.mark.slow
async def test_hooks_compose_in_order_add_tools_report_spend_and_clean_up(run_with):
    seen, closed = [], []

    def adding(letter):
        def prepare(setup, opening):
            async def close():
                closed.append(letter)

            opening.at_close(close)
            opening.spent(Spend(cost=1))
            word = setup.variables.get("WORD", "") + letter
            tool = flows.Tool(letter, "Names the role.", lambda: opening.role.name)
            return replace(setup, variables={"WORD": word}, tools=(*setup.tools, tool))

        return prepare

    hooks = [("z", -1, adding("a")), ("y", 0, adding("c")), ("x", 0, adding("b"))]
    usage = await run_with("[[bash: printf $WORD]] [[tool: b]]", *hooks, seen=seen)
    assert [one.output for one in seen if isinstance(one, events.ToolFinished)] == ["abc", "agent"]
    assert int(usage.cost) == 3
    assert closed == ["c", "b", "a"]


async def test_a_hook_that_raises_fails_the_turn_and_the_earlier_ones_clean_up(run_with):
    closed = []

    async def close():
        closed.append(True)

    def first(setup, opening):
        opening.at_close(close)
        return setup

    def second(setup, opening):
        raise flows.HarnessSandboxed("no gateway")

    with pytest.raises(flows.HarnessSandboxed, match="no gateway"):
        await run_with("hi", ("a", 0, first), ("b", 0, second))
    assert closed == [True]

"""A run on fakes takes the same path as a real one."""

import asyncio
import json
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import pytest

from hmz.flows import FlowContext, FlowParams, ParamsError
from hmz.plugins import events
from hmz.sdk import current_context, fakes

CALLEE = """
@flow(agents=Agents, envs=Envs, params=FlowParams, hidden=True)
async def callee(task, *, agents, envs, params, ctx):
    await agents["agent"].run(task, session=await agents["agent"].spawn())
"""
CALLER = """
async def once_more(params):
    return StopHookResult(block=not params.again, reason="check it")

session = await agent.spawn()
await agent.run("first", session=session)
ctx.state["round"] = 1
await callee("inner", agents={"agent": agent}, envs={}, params={})
agent.on_stop(once_more)
return await agent.run("last", session=session)
"""
# What belongs to the driver or the clock, and what says how the run was started.
VARIABLE = {"at", "run", "usage", "total", "model", "cost", "agent", "key", "folder"}
VARIABLE |= {"flow", "origin", "agents", "budget", "input_tokens", "output_tokens"}


def comparable(stream):
    return [
        {name: value for name, value in event.items() if name not in VARIABLE}
        for event in stream
        if event["type"] != "saying"
    ]


def test_a_flow_gives_the_same_events_on_fakes_as_on_the_fake_cli(write_flow, hmz_process, project):
    file = write_flow("both", CALLER, top=CALLEE, options="resumable=True")
    real = hmz_process("exec", "-f", "both", "-a", "fake", "-p", "budget.cost=1", "--json", "go")
    on_cli = comparable(map(json.loads, real.stdout.splitlines()))

    observed, journal = [], project / "journal"
    asyncio.run(fakes.run_fake(file, "go", observers=[observed.append], journal=journal))

    assert comparable(event.to_json() for event in observed) == on_cli
    assert comparable(map(json.loads, journal.read_text().splitlines()[1:])) == on_cli
    turn = ["turn_started", "spent", "said", "turn_ended"]
    assert [event["type"] for event in on_cli] == [
        *["run_started", "call_started", "session_opened", *turn, "state_written"],
        *["call_started", "session_opened", *turn, "session_closed", "call_ended"],
        *[*turn[:3], "prompted", *turn[1:], "session_closed", "call_ended", "run_ended"],
    ]


async def test_a_run_on_fakes_leaves_stdout_and_its_params_alone(define):
    class Params(FlowParams):
        items: Iterable[int]

    @define(params=Params)
    async def reading(params):
        return sys.stdout, list(params.items)

    for params in (Params(items=[1, 2]), {"items": iter([1, 2])}):
        assert await fakes.run_fake(reading, params=params) == (sys.stdout, [1, 2])
    with pytest.raises(ParamsError, match="items"):
        await fakes.run_fake(reading, params={"items": 12})


async def test_ctx_offers_only_what_flow_context_declares(define):
    def public(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    @define
    async def looking(agent, ctx):
        seen = [current_context()]

        async def on_stop(params):
            seen.extend([params.ctx, current_context()])

        agent.on_stop(on_stop)
        await agent.run("go", session=await agent.spawn())
        assert seen == [ctx] * 3
        return public(ctx)

    declared = {"flow", "budget", "usage", "state", "resumed", "artifact"}
    assert await fakes.run_fake(looking) == public(FlowContext) == declared


def test_a_plugins_event_class_cannot_replace_a_built_in_one(monkeypatch):
    monkeypatch.setattr(events, "_TYPES", dict(events._TYPES))
    with pytest.warns(RuntimeWarning, match="cannot replace hmz's own 'notice' event"):

        @dataclass(kw_only=True)
        class Impostor(events.Event, type="notice"):
            text: str

    with warnings.catch_warnings(action="error"):

        @dataclass(kw_only=True)
        class Tusk(events.Event, type="tusk"):
            length: int

    assert type(events.Event.from_json({"type": "notice", "text": "hello"})) is events.Notice
    assert events.Event.from_json({"type": "tusk", "length": 3, "at": 1}) == Tusk(length=3, at=1)

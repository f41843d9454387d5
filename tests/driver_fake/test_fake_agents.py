import asyncio
import subprocess
import sys

import pytest
from pydantic import BaseModel, Field

from hmz import flows
from hmz.flows import (
    Agent,
    AgentMixin,
    ClaudeCodeAgent,
    CodexAgent,
    ImagesAgentMixin,
    KimiCodeAgent,
    LocalEnv,
    Outworlder,
    ToolsAgentMixin,
)
from hmz.sdk import fakes


class Score(BaseModel):
    points: int = Field(default=0, alias="Points")


async def one_turn(agent, **options):
    return await agent.run("go", session=await agent.spawn(), **options)


async def test_a_list_answers_in_order_across_sessions_and_then_ok(flow_of):
    async def body(agent):
        return [await one_turn(agent) for _ in range(3)]

    replies = ["one", lambda prompt: prompt.upper()]
    said = await fakes.run_fake(flow_of(body, {"agent": Agent}), agents={"agent": replies})
    assert said == ["one", "GO", "ok"]


@pytest.mark.parametrize(
    ("reply", "points"), [(None, 0), ({"Points": 1}, 1), (Score(Points=2), 2), ('{"Points": 3}', 3)]
)
async def test_a_schema_is_filled_from_any_kind_of_answer(flow_of, reply, points):
    async def body(agent):
        return await one_turn(agent, output_schema=Score)

    score = await fakes.run_fake(flow_of(body, {"agent": Agent}), agents={"agent": reply})
    assert score == Score(Points=points)


async def test_a_reply_of_the_wrong_type_is_an_error(flow_of):
    with pytest.raises(TypeError, match="not 42"):
        await fakes.run_fake(flow_of(one_turn, {"agent": Agent}), agents={"agent": 42})


def test_an_unknown_cli_suggests_the_near_one():
    with pytest.raises(ValueError, match="did you mean 'codex'"):
        fakes.FakeAgentDriver("codx")


@pytest.mark.parametrize("role", [ClaudeCodeAgent, CodexAgent, KimiCodeAgent])
def test_a_fake_has_exactly_the_mixins_of_its_clis_role(role):
    optional = {ToolsAgentMixin, ImagesAgentMixin}
    assert fakes.FakeAgentDriver(role._harness).capabilities == {*role.__bases__, *optional} - {
        Agent
    }


@pytest.mark.parametrize("agents", [{}, {"agent": "hello"}])
async def test_a_role_without_a_driver_gets_one_that_fits(flow_of, agents):
    class WalrusMixin(AgentMixin): ...

    class Odd(KimiCodeAgent, WalrusMixin): ...

    async def body(agent):
        return agent.harness, await one_turn(agent)

    result = await fakes.run_fake(flow_of(body, {"agent": Odd}), agents=agents)
    assert result == ("kimi", agents.get("agent", "ok"))


async def test_a_moved_session_is_one_session_and_a_fork_is_another(flow_of):
    async def body(agent, here):
        session = await agent.spawn()
        await agent.run("one", session=session, env=here)
        await agent.run("two", session=session, env=await here.derive_subdir(subdir="inner"))
        await agent.run("three", session=await agent.fork(session))
        return session.usage.cost

    fake = fakes.FakeAgentDriver(cost=0.25)
    cost = await fakes.run_fake(
        flow_of(body, {"agent": Agent}, {"here": LocalEnv}), agents={"agent": fake}
    )
    first, fork = fake.sessions
    assert (first.prompts, fork.prompts, fork.forked_from) == (["one", "two"], ["three"], first)
    assert (cost, fake.live, fake.peak, first.closed) == (0.5, 0, 2, True)


@pytest.mark.parametrize("queued", [True, False])
async def test_a_steer_reaches_a_waiting_reply(flow_of, queued):
    async def body(agent):
        session = await agent.spawn()
        turn = asyncio.create_task(agent.run("go", session=session))
        while not fake.prompts:
            await asyncio.sleep(0)
        await agent.steer("left", session=session, queued=queued)
        return await turn

    fake = fakes.FakeAgentDriver("codex", reply=lambda prompt, session: session.until_steered())
    said = await fakes.run_fake(flow_of(body, {"agent": CodexAgent}), agents={"agent": fake})
    assert (said, fake.sessions[0].steered, fake.prompts) == ("left", ["left"], ["go"])


async def test_seconds_pass_so_a_deadline_can_cut_a_turn(flow_of):
    with pytest.raises(flows.DurationExceeded):
        await fakes.run_fake(
            flow_of(one_turn, {"agent": Agent}),
            agents={"agent": fakes.FakeAgentDriver(seconds=3600)},
            budget=flows.Budget(duration=0.05, graceful=False),
        )


@pytest.mark.parametrize(
    ("cli", "runs"), [("claude", False), ("opencode", False), ("qwen", False), ("grok", True)]
)
async def test_a_blocked_tool_stops_only_on_a_cli_that_waits(flow_of, cli, runs):
    async def block(params):
        return flows.PreToolUseHookResult(block=True, reason="no")

    async def body(agent):
        agent.on_pre_tool_use(block)
        await one_turn(agent)

    async def reply(prompt, *, session):
        await session.tool("Read", {"file_path": "a"})

    fake = fakes.FakeAgentDriver(cli, reply=reply)
    await fakes.run_fake(flow_of(body, {"agent": Agent}), agents={"agent": fake})
    assert fake.sessions[0].tools == [("Read", {"file_path": "a"}, runs)]


async def test_a_reply_reaches_the_other_hooks(flow_of):
    heard = []

    def hook(field, result):
        async def hear(params):
            heard.append(getattr(params, field))
            return result

        return hear

    async def body(agent):
        agent.on_notification(hook("message", flows.NotificationHookResult()))
        agent.on_subagent_start(hook("task", flows.SubagentStartHookResult()))
        agent.on_subagent_stop(hook("said", flows.SubagentStopHookResult()))
        agent.on_ask_user(hook("options", flows.AskUserHookResult(answer="b")))
        return await one_turn(agent)

    async def reply(prompt, *, session):
        await session.notify("note")
        await session.subagent("scout", "look", "found")
        return await session.ask("Which?", ["a", "b"])

    assert (
        await fakes.run_fake(flow_of(body, {"agent": CodexAgent}), agents={"agent": reply}) == "b"
    )
    assert heard == ["note", "look", "found", ("a", "b")]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (True, "")),
        ({"outworlder": "yes"}, (False, "yes")),
        ({"agents": {"human": "yes"}}, (False, "yes")),
        ({"outworlder": fakes.FakeOutworlder("yes", away=True)}, (True, "")),
    ],
)
async def test_the_person_is_away_unless_given(flow_of, options, expected):
    async def body(human):
        return human.away, await one_turn(human)

    assert await fakes.run_fake(flow_of(body, {"human": Outworlder}), **options) == expected


def test_the_fakes_start_without_what_only_a_real_run_needs():
    script = "import sys; from hmz.sdk import fakes; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    slow = {"genai_prices", "rich", "textual", "typer"}
    assert ("hmz.engine" in imported, slow.intersection(imported.split())) == (True, set())

import asyncio
from contextlib import suppress

import pytest
from pydantic import BaseModel

from hmz.engine._schemas import read_answer
from hmz.flows import (
    Agent,
    Env,
    HarnessRefused,
    LocalEnv,
    OutputSchemaError,
    Outworlder,
    OutworlderAway,
    OutworlderRunHookResult,
    Permission,
    PermissionKind,
    SessionError,
    SteeringAgentMixin,
    UnsupportedOperation,
)
from hmz.plugins import Answer
from hmz.sdk import fakes

READ_ONLY = Permission(local=PermissionKind.READ)


class Steered(Agent, SteeringAgentMixin): ...


class Verdict(BaseModel):
    done: bool


class Mood(BaseModel):
    word: str = "fine"


async def test_a_session_takes_one_turn_at_a_time_from_its_own_agent(define):
    @define(agents={"agent": Agent, "other": Agent})
    async def misuse(agent, other):
        session, reader = await agent.spawn(), agent.derive(permission=READ_ONLY)
        with pytest.raises(SessionError, match="another agent"):
            await other.run("x", session=session)
        with pytest.raises(SessionError, match="derived agent"):
            await agent.run("x", session=await reader.spawn())
        both = [agent.run(prompt, session=session) for prompt in "ab"]
        first, second = await asyncio.gather(*both, return_exceptions=True)
        await reader.run("c", session=session)
        return first, type(second), session.usage.cost

    driver = fakes.FakeAgentDriver(cost=0.5)
    assert await fakes.run_fake(misuse, agents={"agent": driver}) == ("ok", SessionError, 1)
    assert [(one.prompts, one.permission) for one in driver.sessions] == [(["a", "c"], READ_ONLY)]


async def test_a_session_moves_between_folders_but_not_machines(define):
    @define(envs={"here": LocalEnv, "box": Env})
    async def moving(agent, here, box):
        session = await agent.spawn()
        await agent.run("a", session=session, env=here)
        await agent.run("b", session=session, env=await here.derive_subdir(subdir="sub"))
        with pytest.raises(UnsupportedOperation, match="another machine"):
            await agent.run("c", session=session, env=box)
        await agent.run("d", session=session)

    driver, box = fakes.FakeAgentDriver(), fakes.FakeEnvDriver(backend="ssh", provider="box")
    await fakes.run_fake(moving, agents={"agent": driver}, envs={"box": box})
    assert [one.prompts for one in driver.sessions] == [["a", "b", "d"]]


async def test_sessions_of_failed_turns_are_closed_too(define):
    def refused(prompt, **_):
        raise HarnessRefused("no")

    @define
    async def unlucky(agent):
        for _ in range(30):
            session = await agent.spawn()
            try:
                await agent.run("go", session=session)
            except HarnessRefused:
                continue

    driver = fakes.FakeAgentDriver(reply=refused)
    await fakes.run_fake(unlucky, agents={"agent": driver})
    assert (len(driver.sessions), driver.live) == (30, 0)
    assert driver.peak <= 2


async def test_a_fork_is_a_session_of_its_own(define):
    @define
    async def forking(agent):
        trunk = await agent.spawn()
        await agent.run("trunk", session=trunk)
        branch = await agent.fork(trunk)
        await agent.run("branch", session=branch)
        return trunk.usage.output_tokens, branch.usage.output_tokens

    driver = fakes.FakeAgentDriver()
    assert await fakes.run_fake(forking, agents={"agent": driver}) == (1, 1)
    assert driver.sessions[1].forked_from is driver.sessions[0]


@pytest.mark.parametrize("queued", [True, False])
async def test_a_steer_reaches_the_turn_under_way(define, queued):
    async def waits(prompt, *, session, **_):
        return await session.until_steered()

    @define(agents={"agent": Steered})
    async def steering(agent):
        session = await agent.spawn()
        running = asyncio.create_task(agent.run("go", session=session))
        await agent.steer("left", session=session, queued=queued)
        answer = await running
        with pytest.raises(SessionError, match="no turn"):
            await agent.steer("late", session=session)
        return answer

    assert await fakes.run_fake(steering, agents={"agent": waits}) == "left"


async def test_an_answer_that_does_not_fit_gets_one_repair(define):
    @define
    async def judging(agent):
        return await agent.run("judge", session=await agent.spawn(), output_schema=Verdict)

    repaired = fakes.FakeAgentDriver(reply=[{"done": "perhaps"}, {"done": True}])
    assert await fakes.run_fake(judging, agents={"agent": repaired}) == Verdict(done=True)
    assert "done: Input should be a valid boolean" in repaired.prompts[1]
    hopeless = fakes.FakeAgentDriver(reply="no idea")
    with pytest.raises(OutputSchemaError, match="Verdict"):
        await fakes.run_fake(judging, agents={"agent": hopeless})
    assert len(hopeless.prompts) == 2


@pytest.mark.parametrize(
    "text",
    [
        ' {"done": true}\n',
        'Sure {so}:\n```json\n{"done": true}\n```',
        'Not {"done": false} but {"done": true}.',
    ],
)
def test_json_is_found_in_prose(text):
    assert read_answer(Answer(text), Verdict) == Verdict(done=True)


async def test_an_outworlder_who_is_away_answers_with_nothing(define):
    @define(agents={"human": Outworlder})
    async def asking(human):
        session = await human.spawn()
        with pytest.raises(OutworlderAway):
            await human.run("?", session=session, output_schema=Verdict)
        return (
            human.away,
            await human.run("?", session=session),
            await human.run("?", session=session, output_schema=Mood),
        )

    assert await fakes.run_fake(asking) == (True, "", Mood())


async def test_a_flow_can_answer_for_the_person(define):
    @define(agents={"human": Outworlder})
    async def asking(human):
        return await human.run("done?", session=await human.spawn(), output_schema=Verdict)

    @define(agents={})
    async def caller(ctx):
        async def answer(params):
            assert (params.ctx, params.prompt, params.output_schema) == (ctx, "done?", Verdict)
            return OutworlderRunHookResult(output=Verdict(done=False))

        stand_in = Outworlder.new()
        stand_in.on_outworlder_run(answer)
        return [
            await asking("", agents=given, envs={}, params={})
            for given in ({"human": stand_in}, {})
        ]

    person = fakes.FakeOutworlder({"done": True})
    assert await fakes.run_fake(caller, outworlder=person) == [
        Verdict(done=False),
        Verdict(done=True),
    ]
    assert len(person.asked) == 1


async def test_sessions_whose_hooks_raised_are_closed_too(define):
    async def broken(params):
        raise KeyError

    @define
    async def unlucky(agent):
        agent.on_stop(broken)
        for _ in range(30):
            with suppress(KeyError):
                await agent.run("go", session=await agent.spawn())

    driver = fakes.FakeAgentDriver()
    await fakes.run_fake(unlucky, agents={"agent": driver})
    assert driver.peak <= 2

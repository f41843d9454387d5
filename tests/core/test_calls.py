import asyncio
from typing import NotRequired

import pytest
from pydantic import BaseModel

from hmz import flows
from hmz.flows import (
    Agent,
    AgentCollection,
    CapabilityMissing,
    CapabilityNotGranted,
    Env,
    EnvCollection,
    FlowDepthExceeded,
    FlowParams,
    LocalEnv,
    ParamsError,
    Permission,
    PermissionKind,
    ShellEnvMixin,
    flow,
    load,
)
from hmz.sdk import Hmz, fakes

READ_ONLY = Permission(local=PermissionKind.READ)


class Steered(Agent, flows.SteeringAgentMixin): ...


class Shell(LocalEnv, ShellEnvMixin):
    async def is_green(self):
        return (await self.exec(["true"]))[0] == 0


class Large(Env, flows.CPUEnvMixin):
    _cpu_count = 64


@pytest.mark.parametrize(
    ("agents", "envs", "raised", "message"),
    [
        (
            {"agent": Steered},
            {},
            CapabilityMissing,
            "conftest:callee: 'agent' needs SteeringAgentMixin, "
            "which the agent given was not granted",
        ),
        ({"agent": flows.CodexAgent}, {}, flows.HarnessMismatch, "needs codex"),
        ({"other": Agent}, {}, flows.MissingRole, "'other'"),
        ({"reader": Agent}, {}, flows.PermissionTooNarrow, "local=READ"),
        ({}, {"here": Shell}, CapabilityMissing, "ShellEnvMixin"),
        ({}, {"box": LocalEnv}, CapabilityMissing, "this machine"),
        ({}, {"box": Large}, flows.ResourceUnmet, "64"),
        ({}, {"elsewhere": Env}, flows.MissingRole, "'elsewhere'"),
    ],
)
async def test_a_callee_given_too_little_never_runs(define, agents, envs, raised, message):
    @define(agents=agents, envs=envs)
    async def callee():
        pytest.fail("the callee ran")

    @define(envs={"here": LocalEnv, "box": Env})
    async def caller(agent, here, box):
        given = {"agent": agent, "reader": agent.derive(permission=READ_ONLY)}
        await callee("x", agents=given, envs={"here": here, "box": box}, params={})

    with pytest.raises(raised, match=message):
        await fakes.run_fake(
            caller, envs={"box": fakes.FakeEnvDriver(backend="ssh", provider="box")}
        )


async def test_a_callee_is_handed_exactly_what_it_declared(define):
    class Reader(Agent):
        _permission = READ_ONLY

    @define(agents={"agent": Reader, "spare": NotRequired[Agent]}, envs={"here": Shell})
    async def callee(agent, spare, here):
        assert (spare, isinstance(agent, Reader), hasattr(agent, "steer")) == (None, True, False)
        with pytest.raises(CapabilityNotGranted, match="SteeringAgentMixin"):
            await agent.steer("x", session=await agent.spawn())
        with pytest.raises(CapabilityNotGranted, match="GoalCommandAgentMixin"):
            await agent.run("/goal x", session=await agent.spawn())
        with pytest.raises(CapabilityNotGranted, match="BashEnvMixin"):
            await here.exec("true")
        with pytest.raises(CapabilityNotGranted, match="FilesEnvMixin"):
            await here.read("a")
        with pytest.raises(CapabilityNotGranted):
            agent.derive(permission=Permission())
        with pytest.raises(ValueError, match="name a folder inside it"):
            await here.derive_subdir(subdir="../up")
        await agent.run("go", session=await agent.spawn())
        return await (await here.derive_subdir(subdir="sub")).is_green()

    @define(agents={"agent": flows.ClaudeCodeAgent})
    async def caller(agent):
        return await callee("x", agents={"agent": agent, "undeclared": agent}, envs={}, params={})

    driver = fakes.FakeAgentDriver()
    assert await fakes.run_fake(caller, agents={"agent": driver}) is True
    assert [session.permission for session in driver.sessions] == [READ_ONLY]


async def test_params_are_validated_into_the_callees_class(define):
    class Params(FlowParams):
        rounds: int = 1

    class Other(BaseModel):
        rounds: str = "3"

    @define(agents={}, params=Params)
    async def callee(params):
        return params

    @define
    async def caller():
        for wrong in ({"rounds": "many"}, {"round": 1}):
            with pytest.raises(ParamsError, match="round"):
                await callee("x", agents={}, envs={}, params=wrong)
        return [
            await callee("x", agents={}, envs={}, params=one) for one in (Other(), {"rounds": 2})
        ]

    assert await fakes.run_fake(caller) == [Params(rounds=3), Params(rounds=2)]


async def test_the_sixty_fifth_call_in_a_chain_raises():
    chains = []

    @flow(agents=AgentCollection, envs=EnvCollection, params=FlowParams, name="deeper")
    async def recurse(task, *, agents, envs, params, ctx):
        chains.append(Hmz().flows.running())
        await load(":deeper")(task, agents={}, envs={}, params=params)

    with pytest.raises(FlowDepthExceeded, match="deeper") as raised:
        await fakes.run_fake(recurse)
    assert isinstance(raised.value, RecursionError)
    assert [call.depth for call in chains[-1]] == list(range(1, 65))
    assert [call.parent for call in chains[-1]] == [None, *chains[-1][:-1]]
    assert Hmz().flows.running() == []


async def test_string_annotations_of_local_classes_are_read():
    class Worker(Agent, flows.GoalCommandAgentMixin): ...

    class Agents(AgentCollection):
        worker: "Worker"
        spare: "NotRequired[Agent]"

    @flow(agents=Agents, envs=EnvCollection, params=FlowParams)
    async def local(task, *, agents, envs, params, ctx):
        return {role: type(agent) for role, agent in agents.items()}, ctx.flow, ctx.state

    assert await fakes.run_fake(local) == ({"worker": Worker}, local, None)


async def test_what_a_flow_leaves_running_ends_with_it(define):
    started, unwound = asyncio.Event(), []

    async def never(prompt, **_):
        started.set()
        await asyncio.Event().wait()

    @define
    async def busy(agent):
        try:
            await agent.run("go", session=await agent.spawn())
        finally:
            unwound.append(True)

    async def fail():
        await started.wait()
        raise KeyError("as raised")

    @define
    async def caller(agent):
        await asyncio.gather(busy("x", agents={"agent": agent}, envs={}, params={}), fail())

    driver = fakes.FakeAgentDriver(reply=never)
    with pytest.raises(KeyError, match="as raised"):
        await fakes.run_fake(caller, agents={"agent": driver})
    assert (unwound, driver.live, Hmz().flows.running()) == ([True], 0, [])


@pytest.mark.parametrize(
    "scopes",
    [
        {"local": PermissionKind.NONE},
        {"system": PermissionKind.ALL},
        {"online": PermissionKind.READ},
    ],
)
def test_a_permission_that_cannot_hold_is_refused(scopes):
    with pytest.raises(ValueError, match=r"local >= user|online"):
        Permission(**scopes)

"""The flows that are timed. Both implementations of the flow API run this same file."""

import asyncio

from hmz.flows import (
    Agent,
    AgentCollection,
    EnvCollection,
    FlowContext,
    FlowParams,
    LocalEnv,
    flow,
    load,
)


class Agents(AgentCollection):
    agent: Agent


class Envs(EnvCollection):
    workspace: LocalEnv


class Params(FlowParams):
    count: int = 1


async def turn(task: str, agents: Agents, envs: Envs) -> None:
    agent = agents["agent"]
    await agent.run(task, session=await agent.spawn(), env=envs["workspace"])


@flow(agents=Agents, envs=Envs, params=Params, resumable=True)
async def rounds(
    task: str, *, agents: Agents, envs: Envs, params: Params, ctx: FlowContext
) -> None:
    assert ctx.state is not None
    for number in range(params.count):
        await turn(task, agents, envs)
        ctx.state["round"] = number


@flow(agents=Agents, envs=Envs, params=Params)
async def together(
    task: str, *, agents: Agents, envs: Envs, params: Params, ctx: FlowContext
) -> None:
    await asyncio.gather(*(turn(task, agents, envs) for _ in range(params.count)))


@flow(agents=Agents, envs=Envs, params=Params)
async def calls(task: str, *, agents: Agents, envs: Envs, params: Params, ctx: FlowContext) -> None:
    callee = load(":rounds")
    await asyncio.gather(
        *(callee(task, agents=agents, envs=envs, params=Params()) for _ in range(params.count))
    )

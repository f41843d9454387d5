"""Only the files carry over between rounds, so running it again is the same as resuming it."""

from hmz.flows import Agent, AgentCollection, EnvCollection, FlowContext, FlowParams, LocalEnv, flow


class Agents(AgentCollection):
    agent: Agent


class Envs(EnvCollection):
    workspace: LocalEnv


@flow(agents=Agents, envs=Envs, params=FlowParams)
async def ralph_loop(
    task: str, *, agents: Agents, envs: Envs, params: FlowParams, ctx: FlowContext
) -> None:
    """Repeat the task, each time in a new session, until the budget is spent."""
    agent = agents["agent"]
    while True:
        await agent.run(task, session=await agent.spawn(), env=envs["workspace"])

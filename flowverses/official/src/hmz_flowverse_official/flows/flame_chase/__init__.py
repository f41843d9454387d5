"""Two agents take turns on the same files, so each model can catch what the other missed."""

from hmz.flows import Agent, AgentCollection, EnvCollection, FlowContext, FlowParams, LocalEnv, flow


class Agents(AgentCollection):
    first_chaser: Agent
    second_chaser: Agent


class Envs(EnvCollection):
    workspace: LocalEnv


@flow(agents=Agents, envs=Envs, params=FlowParams, resumable=True)
async def flame_chase(
    task: str, *, agents: Agents, envs: Envs, params: FlowParams, ctx: FlowContext
) -> None:
    """Alternate two agents on the task, in new sessions, until the budget is spent."""
    state = ctx.state
    assert state is not None
    while True:
        rounds = state.get("rounds", 0)
        agent = agents["second_chaser"] if rounds % 2 else agents["first_chaser"]
        await agent.run(task, session=await agent.spawn(), env=envs["workspace"])
        state["rounds"] = rounds + 1

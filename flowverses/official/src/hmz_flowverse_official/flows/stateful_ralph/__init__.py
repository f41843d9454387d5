"""The agent remembers earlier rounds, so each round costs more as the conversation grows."""

from hmz.flows import (
    Agent,
    AgentCollection,
    EnvCollection,
    FlowContext,
    FlowParams,
    LocalEnv,
    SessionLost,
    flow,
)


class Agents(AgentCollection):
    agent: Agent


class Envs(EnvCollection):
    workspace: LocalEnv


@flow(agents=Agents, envs=Envs, params=FlowParams, resumable=True)
async def stateful_ralph(
    task: str, *, agents: Agents, envs: Envs, params: FlowParams, ctx: FlowContext
) -> None:
    """Repeat the task in one session until the budget is spent."""
    agent, state = agents["agent"], ctx.state
    assert state is not None
    session = state["session"] = state.get("session") or await agent.spawn()
    while True:
        try:
            await agent.run(task, session=session, env=envs["workspace"])
        except SessionLost as error:
            print(error)

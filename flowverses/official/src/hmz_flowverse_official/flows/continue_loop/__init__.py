"""Keeps an agent working when it tends to stop and report before the task is done."""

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
async def continue_loop(
    task: str, *, agents: Agents, envs: Envs, params: FlowParams, ctx: FlowContext
) -> None:
    """Give the task once, then say "continue" until the budget is spent."""
    agent, state = agents["agent"], ctx.state
    assert state is not None
    session = state["session"] = state.get("session") or await agent.spawn()
    while True:
        prompt = "continue" if state.get("begun") else task
        try:
            await agent.run(prompt, session=session, env=envs["workspace"])
            state["begun"] = True
        except SessionLost as error:
            print(error)
            state["begun"] = False

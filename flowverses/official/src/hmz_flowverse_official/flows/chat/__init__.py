"""An interactive chat. It returns the last answer: with no user present, that of its one turn."""

import asyncio

from hmz.flows import (
    Agent,
    AgentCollection,
    EnvCollection,
    FlowContext,
    FlowParams,
    HarnessError,
    LocalEnv,
    Outworlder,
    flow,
)


class Partner(Agent):
    """Any CLI. If it can ask questions, they go to the user."""

    _asks_person = True


class Agents(AgentCollection):
    agent: Partner
    human: Outworlder


class Envs(EnvCollection):
    workspace: LocalEnv


@flow(agents=Agents, envs=Envs, params=FlowParams, resumable=True)
async def chat(
    task: str, *, agents: Agents, envs: Envs, params: FlowParams, ctx: FlowContext
) -> str:
    """Talk with one agent, starting from the task, until you answer nothing."""
    agent, human, state = agents["agent"], agents["human"], ctx.state
    assert state is not None
    session = state["session"] = state.get("session") or await agent.spawn()
    human_session = await human.spawn()
    prompt = state.get("unanswered", task)
    while True:
        if prompt:
            try:
                state["answer"] = await agent.run(prompt, session=session, env=envs["workspace"])
            except HarnessError as error:
                if human.away:
                    raise
                print(f"That turn failed: {error}")
            except asyncio.CancelledError:
                # The user stopped this turn on purpose, so do not resend it on resume.
                if not human.away:
                    state["unanswered"] = ""
                raise
            state["unanswered"] = ""
        # The prompt is empty because the user has just seen the agent's answer.
        prompt = await human.run("", session=human_session)
        if not prompt.strip():
            return str(state.get("answer", ""))
        state["unanswered"] = prompt

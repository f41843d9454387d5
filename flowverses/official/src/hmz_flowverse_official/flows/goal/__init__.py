"""Delegates the loop to the CLI's `/goal` command, whose model decides when to stop."""

from hmz.flows import (
    Agent,
    AgentCollection,
    EnvCollection,
    FlowContext,
    FlowParams,
    GoalCommandAgentMixin,
    LocalEnv,
    flow,
)


class Worker(Agent, GoalCommandAgentMixin):
    """Any CLI that has `/goal`."""


class Agents(AgentCollection):
    worker: Worker


class Envs(EnvCollection):
    workspace: LocalEnv


@flow(agents=Agents, envs=Envs, params=FlowParams)
async def goal(
    task: str, *, agents: Agents, envs: Envs, params: FlowParams, ctx: FlowContext
) -> None:
    """Set the task as the CLI's own goal, and wait until the CLI says it is met."""
    worker = agents["worker"]
    await worker.run(f"/goal {task}", session=await worker.spawn(), env=envs["workspace"])

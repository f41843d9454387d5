"""The probe's flows, which a sealed `hmz exec` loads by path."""

from hmz.flows import (
    Agent,
    AgentCollection,
    EnvCollection,
    FlowContext,
    FlowParams,
    Permission,
    PermissionKind,
    flow,
)

_ALL = PermissionKind.ALL


class Fenced(AgentCollection):
    agent: Agent


class UnfencedAgent(Agent):
    _permission = Permission(local=_ALL, user=_ALL, system=_ALL)


class Unfenced(AgentCollection):
    agent: UnfencedAgent


@flow(agents=Fenced, envs=EnvCollection, params=FlowParams)
async def fenced(
    task: str, *, agents: Fenced, envs: EnvCollection, params: FlowParams, ctx: FlowContext
) -> str:
    """Take one turn under the default fence."""
    return await agents["agent"].run(task, session=await agents["agent"].spawn())


@flow(agents=Unfenced, envs=EnvCollection, params=FlowParams)
async def unfenced(
    task: str, *, agents: Unfenced, envs: EnvCollection, params: FlowParams, ctx: FlowContext
) -> str:
    """Take one turn with no fence."""
    return await agents["agent"].run(task, session=await agents["agent"].spawn())

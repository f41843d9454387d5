from typing import Literal, NotRequired

from pydantic import Field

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
from hmz_fabric import ParallelFlow


class Panelist(Agent):
    """They share one folder, so none may change it."""

    _permission = Permission(local=PermissionKind.READ)


class Agents(AgentCollection):
    first: Panelist
    second: Panelist
    third: NotRequired[Panelist]
    fourth: NotRequired[Panelist]
    fifth: NotRequired[Panelist]


class Params(FlowParams):
    merge: Literal["concat", "vote"] = Field("concat", description="All answers, or the commonest")
    timeout: float = Field(1800, gt=0, description="Seconds for each answer")


@flow(agents=Agents, envs=EnvCollection, params=Params)
async def panel(
    task: str, *, agents: Agents, envs: EnvCollection, params: Params, ctx: FlowContext
) -> str | Literal[False]:
    """Put one question to several agents at once, and merge their answers."""
    panelists = [agent for agent in agents.values() if isinstance(agent, Panelist)]

    def merge(answers: list[str]) -> str:
        said = {
            one.role: text.strip() for one, text in zip(panelists, answers, strict=True) if text
        }
        if params.merge == "vote":
            return max(said.values(), key=list(said.values()).count, default="")
        return "\n\n".join(f"{role}: {text}" for role, text in said.items())

    reply = await ParallelFlow(panelists, merge, step_timeout=params.timeout)(task)
    print(reply["text"] or "no one answered")
    return str(reply["text"]) or False

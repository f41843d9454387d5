"""Asks several agents the same question, as an example of `ParallelFlow`."""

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
    """A read-only agent, because all the panelists share one folder."""

    _permission = Permission(local=PermissionKind.READ)


class Agents(AgentCollection):
    first: Panelist
    second: Panelist
    third: NotRequired[Panelist]
    fourth: NotRequired[Panelist]
    fifth: NotRequired[Panelist]


class Params(FlowParams):
    merge: Literal["concat", "vote"] = Field("concat", description="Join answers, or take a vote")
    timeout: float = Field(1800, gt=0, description="Seconds for each answer")


@flow(agents=Agents, envs=EnvCollection, params=Params)
async def panel(
    task: str, *, agents: Agents, envs: EnvCollection, params: Params, ctx: FlowContext
) -> str | Literal[False]:
    """Ask several agents the same question at once, and merge their answers."""
    panelists = [agent for agent in agents.values() if isinstance(agent, Panelist)]

    def merge(answers: list[str]) -> str:
        by_role = {
            one.role: text.strip() for one, text in zip(panelists, answers, strict=True) if text
        }
        if params.merge == "vote":
            return max(by_role.values(), key=list(by_role.values()).count, default="")
        return "\n\n".join(f"{role}: {text}" for role, text in by_role.items())

    reply = await ParallelFlow(panelists, merge, step_timeout=params.timeout)(task)
    print(reply["text"] or "no one answered")
    return str(reply["text"]) or False

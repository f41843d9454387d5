"""The `Step` protocol, and adapters that turn hmz agents and flows into steps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from pydantic import BaseModel
from pydantic_core import to_json

from hmz.flows import Agent, Env, Flow
from hmz_fabric._messages import AgentId, Message

if TYPE_CHECKING:
    from hmz_fabric._runtime import RunContext


class Step(Protocol):
    """Defines a step: any object with an `id` and an async `run`."""

    @property
    def id(self) -> AgentId: ...

    async def run(self, ctx: RunContext, inbox: list[Message]) -> None:
        """Answer each message with `ctx.reply`."""


StepLike: TypeAlias = Step | Agent | Flow[Any]


@dataclass(frozen=True)
class AgentStep:
    """Wraps an hmz agent as a step. It answers each message in a new session, working in `env`."""

    agent: Agent
    env: Env | None = None

    @property
    def id(self) -> AgentId:
        return AgentId("agent", self.agent.role)

    async def run(self, ctx: RunContext, inbox: list[Message]) -> None:
        for message in inbox:
            session = await self.agent.spawn()
            answer = await self.agent.run(message.text, session=session, env=self.env)
            await ctx.reply(message, {"text": answer})


@dataclass(frozen=True)
class FlowStep:
    """Wraps an hmz flow as a step. Each message is its task; a non-text result becomes JSON."""

    flow: Flow[Any]
    agents: Mapping[str, object] = field(default_factory=dict)
    envs: Mapping[str, object] = field(default_factory=dict)
    params: BaseModel | Mapping[str, Any] = field(default_factory=dict)

    @property
    def id(self) -> AgentId:
        return AgentId("hmz-flow", self.flow.ref)

    async def run(self, ctx: RunContext, inbox: list[Message]) -> None:
        for message in inbox:
            result = await self.flow(
                message.text, agents=self.agents, envs=self.envs, params=self.params
            )
            if not isinstance(result, str | None):
                result = to_json(result, serialize_unknown=True).decode()
            await ctx.reply(message, {"text": result or ""})

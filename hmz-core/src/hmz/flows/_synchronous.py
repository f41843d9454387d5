"""Reading the declaration of a flow in the synchronous style. `hmz._sync` runs it."""

import inspect
import sys
import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, wraps
from typing import Any, ClassVar, TypedDict

from hmz.flows._agents import Agent
from hmz.flows._flow import Flow, FlowParams
from hmz.flows._roles import AgentCollection, EnvCollection
from hmz.flows.errors import FlowDefinitionError


class BlockingAgent(ABC):
    """The base of the agent types in a synchronous flow's annotation, which run that flow."""

    _role: ClassVar[type[Agent]]
    _agent: Agent

    @classmethod
    @abstractmethod
    async def _run_flow(cls, body: Callable[[list[Any]], object], agents: Sequence[Agent]) -> Any:
        """Call `body` off the event loop, with a blocking agent for each of `agents`."""


def unreadable_agents(title: str, error: BaseException) -> FlowDefinitionError:
    return FlowDefinitionError(
        f"{title}: the flow's agents cannot be read here ({error}) -- import what the annotation "
        "names at runtime, so the count it states can be checked"
    )


class SynchronousFlow(Flow[Any]):
    """A plain `def run(agents, task)`, whose annotation says how many agents it drives."""

    def __init__(self, body: Callable[[Any, str], object], names: dict[str, Any]) -> None:
        @wraps(body)
        async def adapted(task: str, *, agents: dict[str, Agent], **_: object) -> Any:
            collection, members = self._annotation
            pack = getattr(collection, "_make", tuple)
            agent_type = next(iter(members.values()))
            return await agent_type._run_flow(
                lambda given: body(pack(given), task), list(agents.values())
            )

        if inspect.iscoroutinefunction(body):
            raise FlowDefinitionError(
                f"{body.__name__}: an async flow declares its roles: "
                "write @flow(agents=..., envs=..., params=...)"
            )
        try:
            inspect.signature(body).bind((), "")
        except TypeError:
            raise FlowDefinitionError(
                f"{body.__name__}: a bare @flow takes (agents, task)"
            ) from None
        summary = inspect.getdoc(body) or inspect.getdoc(sys.modules.get(body.__module__)) or ""
        super().__init__(
            adapted,
            agents=AgentCollection,
            envs=EnvCollection,
            params=FlowParams,
            name=body.__name__,
            description=summary.partition("\n")[0],
            hidden=False,
            resumable=False,
            names=names,
        )
        self._body = body

    @property
    def title(self) -> str:
        """Its folder's name, since the function's own name is arbitrary."""
        return self.ref.partition(":")[0]

    @property
    def expected_agents(self) -> type[Any]:
        roles = {name: member._role for name, member in self._annotation[1].items()}
        return TypedDict("Agents", roles)  # type: ignore[operator, no-any-return]

    @cached_property
    def _annotation(self) -> tuple[Any, dict[str, type[BlockingAgent]]]:
        first = next(iter(inspect.signature(self._body).parameters))
        try:
            collection = typing.get_type_hints(self._body, localns=self._names).get(first)
            if hasattr(collection, "_fields"):
                members = typing.get_type_hints(collection, localns=self._names)
            else:
                items = (
                    typing.get_args(collection) if typing.get_origin(collection) is tuple else ()
                )
                numbered = {f"agent{number}": item for number, item in enumerate(items, 1)}
                members = {"agent": items[0]} if len(items) == 1 else numbered
        except (NameError, AttributeError) as error:
            raise unreadable_agents(self.title, error) from None
        if not members or not all(
            isinstance(member, type) and issubclass(member, BlockingAgent)
            for member in members.values()
        ):
            raise FlowDefinitionError(
                f"{self.title}: the flow does not say how many agents it drives -- annotate "
                f"{first} as tuple[AgentBase], tuple[AgentBase, AgentBase] or a NamedTuple of them"
            )
        return collection, members

"""A flow: what it declares, finding one, and calling one."""

from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from hmz.flows._agents import Agent
from hmz.flows._budgets import Budget
from hmz.flows._envs import Env
from hmz.flows._roles import AgentRole, EnvRole, agent_role, declared_roles, env_role
from hmz.flows._runtime import Runtime, current, runtime_for

_Result_co = TypeVar("_Result_co", covariant=True)


class FlowParams(BaseModel):
    """Subclass this to give a flow params. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class Flow(Generic[_Result_co]):
    """A function marked with `@flow`. Awaiting it inside another flow runs it as a branch."""

    def __init__(
        self,
        function: Callable[..., Awaitable[_Result_co]],
        *,
        agents: type[Any],
        envs: type[Any],
        params: type[FlowParams],
        name: str,
        description: str,
        hidden: bool,
        resumable: bool,
        names: Mapping[str, Any],
    ) -> None:
        self.function = function
        self._agents = agents
        self.expected_envs = envs
        self.expected_params: type[Any] = params
        self.name = name
        self.description = description
        self.hidden = hidden
        self.resumable = resumable
        self.ref = f"{function.__module__.rpartition('.')[2]}:{name}"
        """The flow's folder or file, a colon, and its name."""
        self._names = names

    @property
    def expected_agents(self) -> type[Any]:
        return self._agents

    @property
    def title(self) -> str:
        """What a message about a run of this flow calls it."""
        return self.name

    @cached_property
    def agent_roles(self) -> Mapping[str, AgentRole]:
        """The agent roles in declared order. Read on first use, when later classes exist too."""
        roles = declared_roles(self.name, self.expected_agents, Agent, self._names)
        return {role[0]: agent_role(self.name, *role) for role in roles}

    @cached_property
    def env_roles(self) -> Mapping[str, EnvRole]:
        roles = declared_roles(self.name, self.expected_envs, Env, self._names)
        return {role[0]: env_role(self.name, *role) for role in roles}

    async def __call__(
        self,
        task: str,
        *,
        agents: Mapping[str, object],
        envs: Mapping[str, object],
        params: BaseModel | Mapping[str, Any],
        budget: Budget | None = None,
    ) -> _Result_co:
        """Run the flow to its end, and give what it returned or raise what it raised.

        `RequirementError` and `ParamsError` are raised before any of it runs.
        """
        runtime = runtime_for("calling a flow")
        flow = await self._definition(runtime)
        result: _Result_co = await runtime.call(flow, task, agents, envs, params, budget)
        return result

    async def _definition(self, runtime: Runtime) -> "Flow[Any]":
        return self

    def __repr__(self) -> str:
        return f"<flow {self.ref}>"


class PendingFlow(Flow[Any]):
    """A ref that is looked up when it is used: a remote one, or one loaded at import time."""

    def __init__(self, ref: str, asker: Runtime | None) -> None:
        self.pending_ref = ref
        self._asker = asker

    async def _definition(self, runtime: Runtime) -> Flow[Any]:
        return await (self._asker or runtime).fetch(self.pending_ref)

    def __repr__(self) -> str:
        return "<flow not yet loaded>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name.startswith("__"):
                raise AttributeError(name)
            runtime = self._asker or runtime_for(f"reading a loaded flow's {name}")
            return getattr(runtime.find(self.pending_ref, fetch=True), name)


def load(ref: str) -> Flow[Any]:
    """The flow that `ref` names, looked for beside the flow asking and then where `-f` looks.

    Raises `FlowRefError`, `FlowNotFound`, `FlowDefinitionError` or `FlowLoadConflict`; for a ref
    that must be fetched, not until it is called or one of its attributes is read.
    """
    runtime = current.get()
    found = runtime.find(ref, fetch=False) if runtime else None
    return found or PendingFlow(ref, runtime)

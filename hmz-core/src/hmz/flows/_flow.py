"""A flow: what it declares, finding one, and calling one."""

from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from hmz.flows._agents import Agent
from hmz.flows._budgets import Budget
from hmz.flows._envs import Env
from hmz.flows._roles import AgentRole, EnvRole, agent_role, declared_roles, env_role
from hmz.flows._runtime import Runtime, check_label, current, early_loads, runtime_for

_Result_co = TypeVar("_Result_co", covariant=True)


class FlowParams(BaseModel):
    """Subclass this to give a flow params. Unknown keys are refused."""

    model_config = ConfigDict(extra="forbid", defer_build=True)


class Flow(Generic[_Result_co]):
    """A function marked with `@flow`. Another flow runs it by awaiting a call to it."""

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
        """The function that `@flow` decorated."""
        self._agents = agents
        self.expected_envs = envs
        """The `EnvCollection` that declares its environment roles."""
        self.expected_params: type[Any] = params
        """The `FlowParams` class of its params."""
        self.name = name
        """Its name within its module."""
        self.description = description
        """One line for listings."""
        self.hidden = hidden
        """Whether listings leave it out."""
        self.resumable = resumable
        """Whether it gets `ctx.state`."""
        self.ref = f"{function.__module__.rpartition('.')[2]}:{name}"
        """The flow's folder or file, a colon, and its name."""
        self._names = names
        self._source = ""
        """A digest of its Python files, which the loader sets."""

    @property
    def expected_agents(self) -> type[Any]:
        """The `AgentCollection` that declares its agent roles."""
        return self._agents

    @property
    def title(self) -> str:
        """Its name in messages about a run."""
        return self.name

    @cached_property
    def agent_roles(self) -> Mapping[str, AgentRole]:
        """Its agent roles in declared order. Read on first use, to allow forward references."""
        roles = declared_roles(self.name, self.expected_agents, Agent, self._names)
        return {role[0]: agent_role(self.name, *role) for role in roles}

    @cached_property
    def env_roles(self) -> Mapping[str, EnvRole]:
        """Its environment roles in declared order."""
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
        label: str = "",
    ) -> _Result_co:
        """Run the flow. Return what it returns, or raise what it raises.

        Args:
            task: What it should do.
            agents: Agents of the calling flow, keyed by this flow's role names.
            envs: Environments of the calling flow, keyed by this flow's role names.
            params: An instance of `expected_params`, or anything that validates as one.
            budget: Limits for this call, within those of the caller.
            label: Its name in every view. It is part of what identifies the call on resume.

        Raises:
            RequirementError: A role is missing, or was given less than it declares.
            ParamsError: The params are invalid.
            FlowDepthExceeded: The chain of calls is too deep.
        """
        runtime = runtime_for("calling a flow")
        check_label(label)
        flow = await self._definition(runtime)
        result: _Result_co = await runtime.call(flow, task, agents, envs, params, budget, label)
        return result

    async def _definition(self, runtime: Runtime) -> "Flow[Any]":
        return self

    def __repr__(self) -> str:
        return f"<flow {self.ref}>"


class PendingFlow(Flow[Any]):
    """A ref that is looked up when it is used: a remote one, or one loaded at import time."""

    def __init__(self, ref: str, caller: Runtime | None) -> None:
        self.pending_ref = ref
        self._caller = caller

    async def _definition(self, runtime: Runtime) -> Flow[Any]:
        return await (self._caller or runtime).fetch(self.pending_ref)

    def __repr__(self) -> str:
        return "<flow not yet loaded>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name.startswith("__"):
                raise AttributeError(name)
            runtime = self._caller or runtime_for(f"reading a loaded flow's {name}")
            return getattr(runtime.find(self.pending_ref, fetch=True), name)


def load(ref: str) -> Flow[Any]:
    """Return the flow that `ref` names, searching beside the calling flow and then where `-f` does.

    A ref that must be fetched raises nothing until it is called or one of its attributes is read.
    At the top of a module, a name that does not exist fails the module once it has been imported.

    Raises:
        FlowRefError: The ref is malformed.
        FlowNotFound: It names no flow, or several.
        FlowDefinitionError: The flow cannot be imported.
        FlowLoadConflict: It imports a module whose name another loaded flow uses.
    """
    runtime = current.get()
    if runtime is None and (refs := early_loads.get()) is not None:
        refs.append(ref)
    found = runtime.find(ref, fetch=False) if runtime else None
    return found or PendingFlow(ref, runtime)

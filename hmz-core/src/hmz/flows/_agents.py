"""Agents as a flow sees them, and their sessions."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, overload

from hmz.flows import _hooks as hooks
from hmz.flows._hooks import HookFn, HookKind
from hmz.flows._kinds import HarnessKind, KindName
from hmz.flows._mixins import refuse_attribute
from hmz.flows._permissions import Permission
from hmz.flows._runtime import AgentHandle, SessionHandle, check_label, runtime_for

if TYPE_CHECKING:
    from pydantic import BaseModel

    from hmz.flows._budgets import Budget, Usage
    from hmz.flows._envs import Env
    from hmz.flows._tools import Cli, McpServer, Tool

_Model = TypeVar("_Model", bound="BaseModel")


class Session:
    """One conversation with an agent. It ends with its flow call, or when it is dropped."""

    def __init__(self, agent: Agent, handle: SessionHandle) -> None:
        self.agent = agent
        """The agent that spawned or forked it."""
        self._handle = handle

    @property
    def usage(self) -> Usage:
        """What this session's turns have spent."""
        return self._handle.usage


class AgentMixin:
    """The base of agent capabilities: each class that names it as a direct base is one.

    A driver lists the mixins that it supports. Their methods reach the driver through `_forward`.
    """

    _handle: AgentHandle

    async def _forward(self, method: str, session: Session, /, *args: Any, **kwargs: Any) -> Any:
        """Await the method of this name on the driver's `Conversation` for `session`."""
        return await self._handle.forward(method, session, *args, **kwargs)


class Agent:
    """A role that a coding agent fills.

    Subclass it with mixins to ask for more capabilities. On the subclass, `_permission`,
    `_writable` and `_hosts` say what the agent may touch. `_instructions`, `_skills`, `_tools`,
    `_clis` and `_mcp_servers` say what it is given.

    A hook covers this flow's turns. With `inherit=True` it also covers the flows that the agent is
    passed to. There it runs before their own hook, which cannot overrule its refusal.
    """

    _permission: Permission = Permission()
    """What it may read and write, and whether it may go online."""
    _writable: Sequence[str] = ()
    """More paths that it may write: absolute, starting with `~/`, or relative to its workdir."""
    _hosts: Sequence[str] | None = None
    """The only hosts that it may reach besides its model, such as "*.github.com"."""
    _skills: Sequence[str] = ()
    """Folders in the flow's `skills/`, by name, or remote skills as `LOCATION#NAME`."""
    _instructions: str = ""
    """Text to add to the CLI's system prompt."""
    _clis: Sequence[Cli] = ()
    """Programs to put on the agent's PATH."""
    _tools: Sequence[Tool | Callable[..., Any]] = ()
    """Each is a `Tool`, or a typed function with a docstring. It needs `ToolsAgentMixin`."""
    _mcp_servers: Mapping[str, McpServer] = MappingProxyType({})
    """MCP servers for the agent, by name. It needs `ToolsAgentMixin`."""
    _harness: ClassVar[str | None] = None
    """The one CLI that may fill the role."""
    _optional_mixins: ClassVar[frozenset[type]] = frozenset()
    """Optional mixins: the role gets those that its agent has."""
    _asks_person: ClassVar[bool] = False
    """Whether the agent's questions go to the person, when no hook answers them."""

    def __init__(self, handle: AgentHandle) -> None:
        self._handle = handle
        self._permission = handle.permission
        self._skills = handle.skills

    @property
    def role(self) -> str:
        """The name of the role in the flow's `AgentCollection`."""
        return self._handle.role

    @property
    def harness(self) -> HarnessKind | KindName:
        """The CLI's name."""
        return HarnessKind.named(self._handle.harness)

    @property
    def model(self) -> str:
        """The model asked for; empty for the CLI's own default."""
        return self._handle.model

    @property
    def effort(self) -> str:
        """The reasoning effort asked for; empty for the CLI's own default."""
        return self._handle.effort

    @property
    def provider(self) -> str:
        """The account; empty for the CLI's own login."""
        return self._handle.provider

    async def spawn(self, *, label: str = "") -> Session:
        """Return a new session, named `label` in every view. Its first turn starts its process."""
        check_label(label)
        return self._handle.spawn(self, label)

    async def fork(self, session: Session) -> Session:
        """Return a new session that starts with a copy of `session`'s history.

        Raises:
            SessionError: `session` is taking a turn, has ended, or is another agent's.
            UnsupportedOperation: The CLI cannot fork.
        """
        return await self._handle.fork(self, session)

    @overload
    async def run(
        self,
        prompt: str,
        *,
        session: Session,
        env: Env | None = None,
        output_schema: None = None,
        budget: Budget | None = None,
        images: Sequence[str | os.PathLike[str] | bytes] = (),
    ) -> str: ...

    @overload
    async def run(
        self,
        prompt: str,
        *,
        session: Session,
        env: Env | None = None,
        output_schema: type[_Model],
        budget: Budget | None = None,
        images: Sequence[str | os.PathLike[str] | bytes] = (),
    ) -> _Model: ...

    async def run(
        self,
        prompt: str,
        *,
        session: Session,
        env: Env | None = None,
        output_schema: type[BaseModel] | None = None,
        budget: Budget | None = None,
        images: Sequence[str | os.PathLike[str] | bytes] = (),
    ) -> Any:
        """Take one turn, and return the agent's final text or an instance of `output_schema`.

        If this is cancelled, the CLI stops, its usage still counts, and the session stays usable.

        Args:
            prompt: What to send to the agent.
            session: A session from this agent's `spawn` or `fork`.
            env: Where to work. The default is where the session last worked, else the run's folder.
            output_schema: A pydantic model that the answer must match.
            budget: Limits for this turn, within those of the call.
            images: Paths in the environment, or bytes. It needs `ImagesAgentMixin`.

        Raises:
            HarnessError: The turn failed, and so did its retries and fallbacks.
            BudgetExceeded: A budget is spent.
            FlowCancelled: The run was stopped, or this flow's call has ended.
        """
        try:
            return await self._handle.run(prompt, session, env, output_schema, budget, images)
        finally:
            # Otherwise an error's traceback would keep the session open until cycles are collected.
            del session

    def derive(
        self, *, permission: Permission | None = None, skills: Sequence[str] | None = None
    ) -> Self:
        """Return this agent with a narrower permission or fewer skills. The two share their hooks.

        Raises:
            CapabilityNotGranted: An argument asks for more than this agent has.
        """
        return type(self)(self._handle.derive(permission, skills))

    def on_session_start(
        self,
        hook: HookFn[hooks.SessionStartHookParams, hooks.SessionStartHookResult] | None,
        *,
        inherit: bool = False,
    ) -> None:
        """Register the hook that runs before a session's first turn. None removes it."""
        self._handle.register(HookKind.SESSION_START, hook, inherit)

    def on_user_prompt_submit(
        self,
        hook: HookFn[hooks.UserPromptSubmitHookParams, hooks.UserPromptSubmitHookResult] | None,
        *,
        inherit: bool = False,
    ) -> None:
        """Register the hook that runs before each prompt is sent. None removes it."""
        self._handle.register(HookKind.USER_PROMPT_SUBMIT, hook, inherit)

    def on_pre_tool_use(
        self,
        hook: HookFn[hooks.PreToolUseHookParams, hooks.PreToolUseHookResult] | None,
        *,
        inherit: bool = False,
    ) -> None:
        """Register the hook that runs before each tool call. None removes it."""
        self._handle.register(HookKind.PRE_TOOL_USE, hook, inherit)

    def on_notification(
        self,
        hook: HookFn[hooks.NotificationHookParams, hooks.NotificationHookResult] | None,
        *,
        inherit: bool = False,
    ) -> None:
        """Register the hook that runs when the agent notifies its user. None removes it."""
        self._handle.register(HookKind.NOTIFICATION, hook, inherit)

    def on_stop(
        self,
        hook: HookFn[hooks.StopHookParams, hooks.StopHookResult] | None,
        *,
        inherit: bool = False,
    ) -> None:
        """Register the hook that runs when a turn is about to end. None removes it."""
        self._handle.register(HookKind.STOP, hook, inherit)

    def on_session_end(
        self,
        hook: HookFn[hooks.SessionEndHookParams, hooks.SessionEndHookResult] | None,
        *,
        inherit: bool = False,
    ) -> None:
        """Register the hook that runs when a session closes. None removes it."""
        self._handle.register(HookKind.SESSION_END, hook, inherit)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.role!r} on {self.harness}>"

    # Hidden from type checkers, so that they still report an undeclared method.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            refuse_attribute(self, name, AgentMixin)


class Outworlder(Agent):
    """The person, who takes turns like an agent. The run fills this role when it is left out.

    While they are away, a turn returns `""` or the schema's defaults, or raises `OutworlderAway`.
    """

    @classmethod
    def new(cls) -> Self:
        """Return an outworlder that your `on_outworlder_run` hook answers for. It starts away."""
        return cls(runtime_for("Outworlder.new()").new_outworlder())

    @property
    def away(self) -> bool:
        """Whether there is no one to answer."""
        return self._handle.away

    def on_outworlder_run(
        self,
        hook: HookFn[hooks.OutworlderRunHookParams, hooks.OutworlderRunHookResult] | None,
        *,
        inherit: bool = False,
    ) -> None:
        """Register the hook that answers for an outworlder from `new`. None removes it.

        It answers in called flows too, whatever `inherit` is.
        """
        self._handle.register(HookKind.OUTWORLDER_RUN, hook, inherit)

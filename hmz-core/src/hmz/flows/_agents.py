"""Agents as a flow sees them, and their sessions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, overload

from hmz.flows._hooks import HookKind
from hmz.flows._mixins import refuse_attribute
from hmz.flows._permissions import Permission
from hmz.flows._runtime import AgentHandle, SessionHandle, runtime_for

if TYPE_CHECKING:
    from pydantic import BaseModel

    from hmz.flows import _hooks as hooks
    from hmz.flows._budgets import Budget, Usage
    from hmz.flows._envs import Env
    from hmz.flows._hooks import HookFn

_Model = TypeVar("_Model", bound="BaseModel")


class Session:
    """One conversation. It ends with the call that opened it, or once nothing refers to it."""

    def __init__(self, agent: Agent, handle: SessionHandle) -> None:
        self.agent = agent
        self._handle = handle

    @property
    def usage(self) -> Usage:
        """What this session's turns have spent."""
        return self._handle.usage


class AgentMixin:
    """The mark of an agent capability: a class that names this as a base is one.

    A driver lists the mixins it serves. A mixin's methods reach the driver through `_forward`.
    """

    _handle: AgentHandle

    async def _forward(self, method: str, session: Session, /, *args: Any, **kwargs: Any) -> Any:
        """Await the method of this name on the driver's `Conversation` for `session`."""
        return await self._handle.forward(method, session, *args, **kwargs)


class Agent:
    """A role that a coding agent fills. Subclass it, with mixins, to ask for more."""

    _permission: Permission = Permission()
    _skills: Sequence[str] = ()
    _harness: ClassVar[str | None] = None
    """The one CLI that may fill the role."""
    _welcomes: ClassVar[frozenset[type]] = frozenset()
    """Mixins that the role is granted where its agent has them, and does without elsewhere."""
    _asks_person: ClassVar[bool] = False
    """Whether the agent's questions go to the person, when no hook answers them."""

    def __init__(self, handle: AgentHandle) -> None:
        self._handle = handle
        self._permission = handle.permission
        self._skills = handle.skills

    @property
    def role(self) -> str:
        return self._handle.role

    @property
    def harness(self) -> str:
        """The CLI's name."""
        return self._handle.harness

    @property
    def model(self) -> str:
        """The model asked for; empty for the CLI's own default."""
        return self._handle.model

    @property
    def effort(self) -> str:
        return self._handle.effort

    @property
    def provider(self) -> str:
        """The account; empty for the CLI's own login."""
        return self._handle.provider

    async def spawn(self) -> Session:
        """A new session. Nothing starts until its first turn."""
        return self._handle.spawn(self)

    async def fork(self, session: Session) -> Session:
        """A new session that remembers what `session` does now."""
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
    ) -> _Model: ...

    async def run(
        self,
        prompt: str,
        *,
        session: Session,
        env: Env | None = None,
        output_schema: type[BaseModel] | None = None,
        budget: Budget | None = None,
    ) -> Any:
        """Take one turn, and give the final text or an instance of `output_schema`.

        With no `env`, it works where the session last did, else in the run's folder. Raises
        `HarnessError` once retries and fallbacks have failed, and `BudgetExceeded`. If it is
        cancelled the CLI stops, what was spent still counts, and the session stays usable.
        """
        try:
            return await self._handle.run(prompt, session, env, output_schema, budget)
        finally:
            # Or an error's traceback would keep the session open until cycles are collected.
            del session

    def derive(
        self, *, permission: Permission | None = None, skills: Sequence[str] | None = None
    ) -> Self:
        """This agent, with its hooks, under a narrower grant."""
        return type(self)(self._handle.derive(permission, skills))

    def on_session_start(
        self, hook: HookFn[hooks.SessionStartHookParams, hooks.SessionStartHookResult] | None
    ) -> None:
        self._handle.hang(HookKind.SESSION_START, hook)

    def on_user_prompt_submit(
        self,
        hook: HookFn[hooks.UserPromptSubmitHookParams, hooks.UserPromptSubmitHookResult] | None,
    ) -> None:
        self._handle.hang(HookKind.USER_PROMPT_SUBMIT, hook)

    def on_pre_tool_use(
        self, hook: HookFn[hooks.PreToolUseHookParams, hooks.PreToolUseHookResult] | None
    ) -> None:
        self._handle.hang(HookKind.PRE_TOOL_USE, hook)

    def on_notification(
        self, hook: HookFn[hooks.NotificationHookParams, hooks.NotificationHookResult] | None
    ) -> None:
        self._handle.hang(HookKind.NOTIFICATION, hook)

    def on_stop(self, hook: HookFn[hooks.StopHookParams, hooks.StopHookResult] | None) -> None:
        self._handle.hang(HookKind.STOP, hook)

    def on_session_end(
        self, hook: HookFn[hooks.SessionEndHookParams, hooks.SessionEndHookResult] | None
    ) -> None:
        self._handle.hang(HookKind.SESSION_END, hook)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.role!r} on {self.harness}>"

    # Hidden from type checkers, to which an undeclared method must stay an error.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            refuse_attribute(self, name, AgentMixin)


class Outworlder(Agent):
    """The person, driven like an agent. The run fills this role when it is left out.

    While away it answers `""`, or a schema's defaults, or raises `OutworlderAway`.
    """

    @classmethod
    def new(cls) -> Self:
        """An outworlder that your `on_outworlder_run` hook answers for. Away until one is hung."""
        return cls(runtime_for("Outworlder.new()").new_outworlder())

    @property
    def away(self) -> bool:
        return self._handle.away

    def on_outworlder_run(
        self, hook: HookFn[hooks.OutworlderRunHookParams, hooks.OutworlderRunHookResult] | None
    ) -> None:
        self._handle.hang(HookKind.OUTWORLDER_RUN, hook)

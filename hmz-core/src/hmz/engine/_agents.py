"""An agent as one call holds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from hmz.engine._envs import EnvGrant
from hmz.engine._hooks import Hook, Hooks
from hmz.engine._ledger import Ledger, check_budget
from hmz.engine._schemas import check_schema
from hmz.engine._sessions import SessionState
from hmz.engine._turns import Turn
from hmz.flows import (
    Agent,
    Budget,
    CapabilityNotGranted,
    Env,
    HookKind,
    Permission,
    Session,
    SessionError,
    UnsupportedOperation,
)
from hmz.plugins import AgentRole, Fence, SessionSetup, Skill, Workspace

if TYPE_CHECKING:
    from hmz.engine._calls import Call
    from hmz.engine._engine import AgentSpec


class AgentGrant:
    """The handle behind an `Agent`."""

    away = False

    def __init__(
        self,
        call: Call,
        declared: AgentRole,
        performer: AgentSpec,
        permission: Permission,
        skills: Mapping[str, Skill],
        hooks: Hooks | None = None,
    ) -> None:
        self.call = call
        self.declared = declared
        self.performer = performer
        self.hooks = Hooks(call) if hooks is None else hooks
        self.role = declared.name
        self.harness = performer.driver.name
        self.model = performer.model
        self.effort = performer.effort
        self.provider = performer.account
        self.permission = permission
        self.skills = tuple(skills)
        self.skill_folders = tuple(skills.values())
        self._last_setup: tuple[AgentSpec, Workspace, SessionSetup] | None = None

    def setup(self, performer: AgentSpec, workspace: Workspace) -> SessionSetup:
        """For a new conversation there. The last is kept, since a loop asks every round."""
        last = self._last_setup
        if last and last[0] is performer and last[1] is workspace:
            return last[2]
        engine = self.call.engine
        engine.check_fence(self.role, self.permission, workspace.machine)
        if self.skills and not performer.driver.skills:
            engine.warn_once(f"{performer.driver.name} takes no skills: {self.role!r} has none")
        setup = SessionSetup(
            fence=Fence(self.permission, workspace.workdir, writable=engine.policy.writable),
            model=performer.model,
            effort=performer.effort,
            skills=self.skill_folders,
            variables=performer.variables,
        )
        self._last_setup = performer, workspace, setup
        return setup

    def spawn(self, agent: Agent) -> Session:
        return SessionState(agent, self).face()

    async def fork(self, agent: Agent, session: Session) -> Session:
        source = self._own(session, idle=True)
        fork = SessionState(agent, self)
        face = fork.face()
        await fork.copy_from(source)
        return face

    async def run(
        self,
        prompt: str,
        session: Session,
        env: object,
        output_schema: type[BaseModel] | None,
        budget: Budget | None,
    ) -> Any:
        if not isinstance(prompt, str):
            raise TypeError(f"a prompt is text, not {type(prompt).__name__}")
        check_schema(output_schema)
        check_budget(budget)
        ledger = self.call.ledger
        if budget is not None:
            ledger = Ledger(f"a turn of {self.role!r}", budget, ledger)
            ledger.watch_deadline()
        try:
            await self.call.admit_turn(ledger)
            state = self._own(session, idle=True)
            workspace = state.workspace if env is None else _workspace_of(env)
            return await Turn(self, state, workspace, ledger, output_schema).take(prompt)
        finally:
            # As in `Agent.run`.
            del session
            if budget is not None:
                ledger.close()

    def derive(self, permission: Permission | None, skills: Sequence[str] | None) -> Self:
        if permission is not None and not self.permission.covers(permission):
            raise CapabilityNotGranted(
                f"{self.role!r} was granted {self.permission}, so it cannot derive {permission}"
            )
        held = dict(zip(self.skills, self.skill_folders, strict=True))
        if skills is not None:
            wanted = [skills] if isinstance(skills, str) else skills
            known = {skill.name: skill for skill in self.skill_folders} | held
            if missing := [name for name in wanted if name not in known]:
                raise CapabilityNotGranted(
                    f"{self.role!r} was not granted the skill {missing[0]!r}"
                )
            held = {name: known[name] for name in wanted}
        permission = permission or self.permission
        return type(self)(self.call, self.declared, self.performer, permission, held, self.hooks)

    def hang(self, kind: HookKind, hook: Hook | None) -> None:
        self.hooks.hang(kind, hook)

    async def steer(self, prompt: str, session: Session, queued: bool) -> None:
        await self._own(session).steer(prompt, queued)

    async def forward(self, method: str, session: Session, /, *args: Any, **kwargs: Any) -> Any:
        state = self._own(session)
        conversation = state.conversation or await state.open(self, state.workspace)
        serve = getattr(conversation, method, None)
        if serve is None:
            raise UnsupportedOperation(f"the driver for {self.harness} has no {method}")
        return await serve(*args, **kwargs)

    def _own(self, session: Session, *, idle: bool = False) -> SessionState:
        """The state of a session that this agent, or one that it narrows, opened."""
        if not isinstance(session, Session):
            raise SessionError(f"{session!r} is not a session: get one from `await agent.spawn()`")
        state = session._handle
        if not isinstance(state, SessionState) or state.opener.hooks is not self.hooks:
            raise SessionError(
                f"{self.role!r} cannot use a session of {session.agent.role!r}, another agent: "
                "spawn one of its own"
            )
        if not state.opener.permission.covers(self.permission):
            raise SessionError(
                f"this session was opened under {state.opener.permission}: "
                "use it with the derived agent that opened it"
            )
        if state.is_closed:
            raise SessionError("this session has ended")
        if idle and state.turn is not None:
            raise SessionError(
                f"this session of {self.role!r} is taking a turn: wait for that, or use another"
            )
        return state


def _workspace_of(env: object) -> Workspace:
    if isinstance(env, Env) and isinstance(env._handle, EnvGrant):
        return env._handle.workspace
    raise TypeError(f"env must be one of the flow's environments, not {env!r}")

"""The engine's side of an `Agent`."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel

from hmz.engine._agent_grant import AgentGrant
from hmz.engine._engine import Engine
from hmz.engine._envs import workspace_of
from hmz.engine._guards import unenforceable_hook
from hmz.engine._hooks import Hook
from hmz.engine._images import read_images
from hmz.engine._ledger import Ledger, check_budget
from hmz.engine._schemas import check_schema
from hmz.engine._scope import CallScope
from hmz.engine._sessions import SessionState
from hmz.engine._turns import Turn
from hmz.flows import (
    Agent,
    Budget,
    HookKind,
    Permission,
    Session,
    SessionError,
    UnsupportedOperation,
)
from hmz.plugins import Image


class GrantedAgent:
    """Implements `AgentHandle` for a coding agent."""

    away = False

    def __init__(self, grant: AgentGrant, scope: CallScope, engine: Engine) -> None:
        self.grant = grant
        self.role = grant.role.name
        self.harness = grant.spec.driver.name
        self.model = grant.spec.model
        self.effort = grant.spec.effort
        self.provider = grant.spec.account
        self.permission = grant.permission
        self.skills = tuple(grant.skills)
        self._scope = scope
        self._engine = engine

    def spawn(self, agent: Agent, label: str = "") -> Session:
        return self._new_session(agent, label).public_session()

    async def fork(self, agent: Agent, session: Session) -> Session:
        source = self._state_of(session, must_be_idle=True)
        fork = self._new_session(agent, source.label)
        forked = fork.public_session()
        await fork.copy_from(source)
        return forked

    async def run(
        self,
        prompt: str,
        session: Session,
        env: object,
        output_schema: type[BaseModel] | None,
        budget: Budget | None,
        images: Sequence[object] = (),
    ) -> Any:
        if not isinstance(prompt, str):
            raise TypeError(f"a prompt is text, not {type(prompt).__name__}")
        check_schema(output_schema)
        check_budget(budget)
        ledger, handle = self._scope.ledger, getattr(session, "_handle", None)
        leave_queue = await self._engine.turn_queue.enter(self.grant.spec.driver, handle)
        # A turn's own deadline counts from here, not from when it began to wait.
        if budget is not None:
            ledger = Ledger(f"a turn of {self.role!r}", budget, ledger)
            ledger.start_deadline_timer()
        try:
            pictures: tuple[Image, ...] = ()
            if images:
                here = self._state_of(session).workspace if env is None else workspace_of(env)
                pictures = await read_images(images, self.grant.role, here)
            await self._scope.admit_turn(ledger, before_refusing=leave_queue)
            state = self._state_of(session, must_be_idle=True)
            turn = Turn(
                self._engine,
                self._scope,
                self.grant,
                state,
                workspace=state.workspace if env is None else workspace_of(env),
                ledger=ledger,
                schema=output_schema,
                images=pictures,
            )
            return await turn.run(prompt)
        finally:
            # Otherwise an error's traceback would keep the session open.
            del session
            leave_queue()
            if budget is not None:
                ledger.close()

    def derive(self, permission: Permission | None, skills: Sequence[str] | None) -> Self:
        return type(self)(self.grant.narrowed(permission, skills), self._scope, self._engine)

    def register(self, kind: HookKind, hook: Hook | None, inherit: bool = False) -> None:
        if hook and inherit and (error := unenforceable_hook(kind, self.role, self.grant.spec)):
            raise error
        self.grant.hooks.register(kind, hook, inherit=inherit)

    async def steer(self, prompt: str, session: Session, queued: bool) -> None:
        await self._state_of(session).steer(prompt, queued)

    async def forward(self, method: str, session: Session, /, *args: Any, **kwargs: Any) -> Any:
        state = self._state_of(session)
        conversation = state.conversation or await state.open(self.grant, state.workspace)
        implementation = getattr(conversation, method, None)
        if implementation is None:
            raise UnsupportedOperation(f"the driver for {self.harness} has no {method}")
        return await implementation(*args, **kwargs)

    def _new_session(self, agent: Agent, label: str) -> SessionState:
        engine = self._engine
        return SessionState(
            agent,
            self.grant,
            self._scope,
            label=label,
            workspace=engine.local,
            registry=engine.sessions,
            queue=engine.turn_queue,
            drivers=engine.drivers,
            setups=engine.session_setups,
            config=engine.config,
            services=engine.services,
            reporter=engine.reporter,
        )

    def _state_of(self, session: Session, *, must_be_idle: bool = False) -> SessionState:
        """Return a session's state, or raise `SessionError` if this agent may not use it now."""
        if not isinstance(session, Session):
            raise SessionError(f"{session!r} is not a session: get one from `await agent.spawn()`")
        state = session._handle
        # Only an agent and those derived from it share one `Hooks`.
        if not isinstance(state, SessionState) or state.grant.hooks is not self.grant.hooks:
            raise SessionError(
                f"{self.role!r} cannot use a session of {session.agent.role!r}, another agent: "
                "spawn one of its own"
            )
        if not state.grant.permission.covers(self.permission):
            raise SessionError(
                f"this session was opened under {state.grant.permission}: "
                "use it with the derived agent that opened it"
            )
        if state.is_closed:
            raise SessionError("this session has ended")
        if must_be_idle and state.turn is not None:
            raise SessionError(
                f"this session of {self.role!r} is taking a turn: wait for that, or use another"
            )
        return state

"""The engine's side of an `Outworlder`: the person, or a hook that answers in their place."""

import asyncio
from collections.abc import Sequence
from typing import Any, NoReturn, Self

from pydantic import BaseModel, ValidationError

from hmz.engine._hooks import Hook, Hooks
from hmz.engine._reporter import Reporter
from hmz.engine._schemas import check_schema, read_answer
from hmz.engine._scope import CallScope
from hmz.flows import (
    Agent,
    Budget,
    CapabilityNotGranted,
    DurationExceeded,
    HookKind,
    OutworlderAway,
    Permission,
    Session,
    SessionError,
    UnsupportedOperation,
    Usage,
)
from hmz.plugins import Answer, Person, Question, events


class _PersonSession:
    """Implements `SessionHandle` for an outworlder, which has no stored history and no cost."""

    usage = Usage()


class GrantedOutworlder:
    """Implements `AgentHandle` for an `Outworlder`.

    Args:
        hooks: Holds the hook that answers in place of `person`. None asks the person.
        owns_hooks: Whether this call created the outworlder, and so may register that hook.
    """

    harness = "outworlder"
    model = effort = provider = ""
    permission = Permission()
    skills: tuple[str, ...] = ()

    def __init__(
        self,
        role: str,
        scope: CallScope,
        person: Person | None,
        reporter: Reporter,
        hooks: Hooks | None,
        *,
        owns_hooks: bool,
    ) -> None:
        self.role = role
        self.hooks = hooks
        self._scope = scope
        self._person = person
        self._reporter = reporter
        self._owns_hooks = owns_hooks

    @property
    def away(self) -> bool:
        if self.hooks is not None:
            return HookKind.OUTWORLDER_RUN not in self.hooks
        return self._person is None or self._person.away

    def spawn(self, agent: Agent, label: str = "") -> Session:
        return Session(agent, _PersonSession())

    async def fork(self, agent: Agent, session: Session) -> Session:
        return self.spawn(agent)

    async def run(
        self,
        prompt: str,
        session: Session,
        env: object,
        output_schema: type[BaseModel] | None,
        budget: Budget | None,
        images: Sequence[object] = (),
    ) -> Any:
        if images:
            self._unsupported("images")
        check_schema(output_schema)
        if not isinstance(getattr(session, "_handle", None), _PersonSession):
            raise SessionError(f"{self.role!r} needs a session of its own: spawn one")
        # Yield, so that a loop of instant answers cannot starve the event loop.
        await asyncio.sleep(0)
        await self._scope.admit_turn(self._scope.ledger)
        reply = (
            None
            if self.away
            else await self._ask_with_timeout(prompt, session, output_schema, budget)
        )
        if reply is None:
            if prompt:
                call = self._scope.number
                self._reporter.emit(events.Unanswered(call=call, role=self.role, prompt=prompt))
            return self._default_answer(output_schema)
        text = reply if isinstance(reply, str) else ""
        value = (
            read_answer(Answer(text, None if text else reply), output_schema)
            if output_schema
            else reply
        )
        answer = value.model_dump_json() if isinstance(value, BaseModel) else str(value)
        self._reporter.emit(
            events.Answered(call=self._scope.number, role=self.role, prompt=prompt, answer=answer)
        )
        return value if output_schema else answer

    def derive(self, permission: Permission | None, skills: Sequence[str] | None) -> Self:
        return self

    def register(self, kind: HookKind, hook: Hook | None, inherit: bool = False) -> None:
        if kind is not HookKind.OUTWORLDER_RUN:
            self._unsupported(f"on_{kind}")
        if self.hooks is None or not self._owns_hooks:
            raise CapabilityNotGranted(
                f"{self.role!r} is not this flow's own: to answer for one, use Outworlder.new()"
            )
        self.hooks.register(kind, hook)

    async def steer(self, prompt: str, session: Session, queued: bool) -> None:
        self._unsupported("steer")

    async def forward(self, method: str, session: Session, /, *args: Any, **kwargs: Any) -> Any:
        self._unsupported(method)

    async def _ask_with_timeout(
        self, prompt: str, session: Session, schema: type[BaseModel] | None, budget: Budget | None
    ) -> object:
        limit = asyncio.timeout(
            budget.limit("duration") if budget and budget.duration is not None else None
        )
        try:
            async with limit:
                return await self._ask(prompt, session, schema)
        except TimeoutError:
            if limit.expired():
                raise DurationExceeded(f"{self.role!r} gave no answer in time") from None
            raise

    async def _ask(self, prompt: str, session: Session, schema: type[BaseModel] | None) -> object:
        if self.hooks is not None:
            result = await self.hooks.fire(
                HookKind.OUTWORLDER_RUN, lambda: session, prompt=prompt, output_schema=schema
            )
            return result.output
        question = Question(prompt=prompt, role=self.role, output_schema=schema)
        return await self._person.ask(question) if self._person else None

    def _default_answer(self, schema: type[BaseModel] | None) -> object:
        try:
            return schema.model_validate({}) if schema else ""
        except ValidationError as error:
            raise OutworlderAway(
                f"{self.role!r} is away, and {error.title} has fields with no default: "
                "give them defaults, or check `away` first"
            ) from None

    def _unsupported(self, what: str) -> NoReturn:
        raise UnsupportedOperation(f"{self.role!r} is a person, and has no {what}")

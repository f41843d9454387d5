"""The person, or a hook that stands in for them, as one call holds them."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

from pydantic import BaseModel, ValidationError

from hmz.engine._hooks import Hook, Hooks
from hmz.engine._schemas import check_schema, read_answer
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
from hmz.plugins import Answer, Question, events

if TYPE_CHECKING:
    from hmz.engine._calls import Call


class _Talk:
    """The handle behind an outworlder's session. People keep their own history, for free."""

    usage = Usage()


class OutworlderGrant:
    """The handle behind an `Outworlder`. Without an `answerer`, it is the run's person."""

    harness = "outworlder"
    model = effort = provider = ""
    permission = Permission()
    skills: tuple[str, ...] = ()

    def __init__(self, call: Call, role: str, answerer: Hooks | None) -> None:
        self.role = role
        self.answerer = answerer
        self._call = call
        self._made_here = False

    @classmethod
    def answered_by_hook(cls, call: Call) -> Self:
        made = cls(call, "outworlder", Hooks(call))
        made._made_here = True
        return made

    @property
    def away(self) -> bool:
        if self.answerer is not None:
            return HookKind.OUTWORLDER_RUN not in self.answerer
        person = self._call.engine.person
        return person is None or person.away

    def spawn(self, agent: Agent) -> Session:
        return Session(agent, _Talk())

    async def fork(self, agent: Agent, session: Session) -> Session:
        return self.spawn(agent)

    async def run(
        self,
        prompt: str,
        session: Session,
        env: object,
        output_schema: type[BaseModel] | None,
        budget: Budget | None,
    ) -> Any:
        check_schema(output_schema)
        if not isinstance(getattr(session, "_handle", None), _Talk):
            raise SessionError(f"{self.role!r} needs a session of its own: spawn one")
        # An answer that comes at once must not let a loop starve the event loop.
        await asyncio.sleep(0)
        await self._call.admit_turn(self._call.ledger)
        reply = (
            None if self.away else await self._ask_in_time(prompt, session, output_schema, budget)
        )
        if reply is None:
            return self._unanswered(output_schema)
        text = reply if isinstance(reply, str) else ""
        value = (
            read_answer(Answer(text, None if text else reply), output_schema)
            if output_schema
            else reply
        )
        said = value.model_dump_json() if isinstance(value, BaseModel) else str(value)
        self._call.engine.emit(
            events.Answered(call=self._call.number, role=self.role, prompt=prompt, answer=said)
        )
        return value if output_schema else said

    def derive(self, permission: Permission | None, skills: Sequence[str] | None) -> Self:
        return self

    def hang(self, kind: HookKind, hook: Hook | None) -> None:
        if kind is not HookKind.OUTWORLDER_RUN:
            self._unsupported(f"on_{kind}")
        if self.answerer is None or not self._made_here:
            raise CapabilityNotGranted(
                f"{self.role!r} is not this flow's to answer for: make one with Outworlder.new()"
            )
        self.answerer.hang(kind, hook)

    async def steer(self, prompt: str, session: Session, queued: bool) -> None:
        self._unsupported("steer")

    async def forward(self, method: str, session: Session, /, *args: Any, **kwargs: Any) -> Any:
        self._unsupported(method)

    async def _ask_in_time(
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
        if self.answerer is not None:
            result = await self.answerer.fire(
                HookKind.OUTWORLDER_RUN, lambda: session, prompt=prompt, output_schema=schema
            )
            return result.output
        person = self._call.engine.person
        question = Question(prompt=prompt, role=self.role, output_schema=schema)
        return await person.ask(question) if person else None

    def _unanswered(self, schema: type[BaseModel] | None) -> object:
        try:
            return schema.model_validate({}) if schema else ""
        except ValidationError as error:
            raise OutworlderAway(
                f"{self.role!r} is away, and {error.title} has fields with no default: "
                "give them defaults, or check `away` first"
            ) from None

    def _unsupported(self, what: str) -> NoReturn:
        raise UnsupportedOperation(f"{self.role!r} is a person, and has no {what}")

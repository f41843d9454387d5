"""A run's open questions, which the person at its terminal or another process may answer."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic import BaseModel, PydanticUserError, ValidationError

from hmz.engine import summarize_errors
from hmz.flows import InputError
from hmz.plugins import Person, Question, events, one_line
from hmz.records import to_jsonable

_Reply: TypeAlias = str | BaseModel | Mapping[str, Any] | None


@dataclass(frozen=True)
class _Waiting:
    question: Question
    reply: asyncio.Future[_Reply]


class Questions:
    """Implements `Person` for the engine. The first answer to a question counts.

    Args:
        person: The one at the run's terminal, if it has one.
    """

    def __init__(self, person: Person | None, emit: Callable[[events.Event], None]) -> None:
        self.last_number = 0
        self.is_detached = False
        """Whether questions wait for another process, even with no person here."""
        self._person = person
        self._emit = emit
        self._waiting: dict[int, _Waiting] = {}
        self._answered: set[int] = set()

    @property
    def away(self) -> bool:
        return not self.is_detached and (self._person is None or self._person.away)

    async def ask(self, question: Question) -> _Reply:
        number = self.last_number = self.last_number + 1
        reply: asyncio.Future[_Reply] = asyncio.get_running_loop().create_future()
        self._waiting[number] = _Waiting(question, reply)
        self._emit(_asked(number, question))
        asking = asyncio.create_task(self._ask_person(number))
        try:
            return await reply
        finally:
            asking.cancel()
            del self._waiting[number]
            self._emit(events.QuestionClosed(question=number, answered=number in self._answered))

    def answer(self, text: str, number: int | None) -> int:
        """Answer a question, by default the only one that waits, and return its number.

        Raises:
            InputError: That question does not wait, or `text` does not fit its schema.
        """
        waiting = {key: one for key, one in self._waiting.items() if not one.reply.done()}
        if number is None and len(waiting) > 1:
            listed = "; ".join(
                f"{key} ({one_line(one.question.prompt)[:60]})" for key, one in waiting.items()
            )
            raise InputError(f"{len(waiting)} questions are waiting: name one of {listed}")
        if number is None:
            number = next(iter(waiting), self.last_number)
        if number not in waiting:
            raise InputError(self._why_not_waiting(number))
        self._settle(number, _read_reply(waiting[number].question, text))
        if self._person and not self.is_detached:
            self._emit(events.Notice(text=f"question {number} was answered from elsewhere"))
        return number

    async def _ask_person(self, number: int) -> None:
        if self._person is None or self.is_detached:
            return
        waiting = self._waiting[number]
        try:
            reply = await self._person.ask(waiting.question)
        except Exception as error:
            if not waiting.reply.done():
                waiting.reply.set_exception(error)
        else:
            if not waiting.reply.done() and not (reply is None and self.is_detached):
                self._settle(number, reply)

    def _settle(self, number: int, reply: _Reply) -> None:
        self._waiting[number].reply.set_result(reply)
        if reply is not None:
            self._answered.add(number)

    def _why_not_waiting(self, number: int) -> str:
        if number in self._answered:
            return f"question {number} has already been answered, and that answer stands"
        if 0 < number <= self.last_number:
            return f"question {number} is no longer waiting: see `hmz runs show`"
        return f"there is no question {number}" if number else "no question is waiting"


def _asked(number: int, question: Question) -> events.Asked:
    try:
        schema = question.output_schema and question.output_schema.model_json_schema()
    except PydanticUserError:
        schema = {"type": "object"}
    return events.Asked(
        question=number,
        role=question.role,
        prompt=question.prompt,
        options=list(question.options),
        schema=to_jsonable(schema),
    )


def _read_reply(question: Question, text: str) -> str | BaseModel:
    if question.output_schema is None:
        return question.resolve_option(text)
    try:
        return question.output_schema.model_validate_json(text)
    except ValidationError as error:
        fields = (one.alias or name for name, one in question.output_schema.model_fields.items())
        raise InputError(
            f"the answer must be JSON with the fields {', '.join(fields)} "
            f"({summarize_errors(error)}). The question is still waiting"
        ) from None

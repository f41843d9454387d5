"""The person behind a run's `Outworlder`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel


@dataclass(frozen=True, kw_only=True)
class Question:
    """An `Outworlder` turn, or an agent's question to its user."""

    prompt: str
    role: str
    options: tuple[str, ...] = ()
    output_schema: type[BaseModel] | None = None

    def resolve_option(self, text: str) -> str:
        """Return the option that `text` numbers, from 1, unless it is an option. Else `text`."""
        by_number = {str(number): option for number, option in enumerate(self.options, 1)}
        return text if text in self.options else by_number.get(text, text)


class Person(Protocol):
    """Whoever answers a run's questions: a terminal, the prompt or a fake."""

    @property
    def away(self) -> bool:
        """Whether no one is there to answer. While True, `ask` is not called."""

    async def ask(self, question: Question) -> str | BaseModel | Mapping[str, Any] | None:
        """Return the answer, or None if the person has left. Calls may overlap or be cancelled."""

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


class Person(Protocol):
    """A terminal, a prompt or a fake."""

    @property
    def away(self) -> bool:
        """While away, nothing is asked."""

    async def ask(self, question: Question) -> str | BaseModel | Mapping[str, Any] | None:
        """The answer, or None on having gone away. Several may wait at once, and be cancelled."""

"""What a fake was told to answer, and how that becomes an agent's answer."""

import inspect
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from hmz.plugins import Answer

Said: TypeAlias = str | BaseModel | Mapping[str, Any]
_OneReply: TypeAlias = Said | BaseException | Callable[..., Any] | None
Reply: TypeAlias = _OneReply | Sequence[_OneReply]


async def settled(outcome: Any) -> Any:
    """What a sync or async function gave, raised if it is an exception or the class of one."""
    if inspect.isawaitable(outcome):
        outcome = await outcome
    if isinstance(outcome, BaseException) or _is_exception_class(outcome):
        raise outcome
    return outcome


class Replies:
    """A list's replies in order and then None, or a single reply every time."""

    def __init__(self, reply: Reply) -> None:
        listed = reply if isinstance(reply, list | tuple) else None
        self._waiting = deque(map(_as_function, listed or ()))
        self._otherwise = _as_function(reply if listed is None else None)

    async def next(
        self, prompt: str, output_schema: type[BaseModel] | None, session: object
    ) -> Said | None:
        function = self._waiting.popleft() if self._waiting else self._otherwise
        said = await settled(function(prompt, output_schema=output_schema, session=session))
        if said is None or isinstance(said, str | BaseModel | Mapping):
            return said
        raise TypeError(f"a fake's answer must be text, a model or a mapping, not {said!r}")


def defaults_of(output_schema: type[BaseModel] | None) -> BaseModel | None:
    """An instance made of the schema's defaults, if every field has one."""
    try:
        return output_schema() if output_schema else None
    except ValidationError:
        return None


def as_answer(said: Said | None, output_schema: type[BaseModel] | None) -> Answer:
    """`said` as a CLI would give it. None is the schema's defaults, or else "ok"."""
    if said is None:
        said = defaults_of(output_schema) or "ok"
    if isinstance(said, str):
        return Answer(said)
    value = said if isinstance(said, BaseModel) else dict(said)
    return Answer(to_json(value, by_alias=True).decode(), value)


def _is_exception_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def _as_function(reply: object) -> Callable[..., Any]:
    """`reply` as a function that takes every keyword, though it may have asked for fewer."""
    if not callable(reply) or _is_exception_class(reply):
        return lambda prompt, **_: reply
    takes = inspect.signature(reply).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values()):
        return reply
    return lambda prompt, **told: reply(prompt, **{key: told[key] for key in told if key in takes})

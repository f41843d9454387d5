"""A fake's scripted replies, and their conversion to an `Answer`."""

import inspect
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from hmz.plugins import Answer

ReplyValue: TypeAlias = str | BaseModel | Mapping[str, Any]
_OneReply: TypeAlias = ReplyValue | BaseException | Callable[..., Any] | None
Reply: TypeAlias = _OneReply | Sequence[_OneReply]


async def await_result(result: Any) -> Any:
    """Await `result` if it is awaitable. Raise it if it is an exception or an exception class."""
    if inspect.isawaitable(result):
        result = await result
    if isinstance(result, BaseException) or _is_exception_class(result):
        raise result
    return result


class Replies:
    """Gives a list's replies in order and then None, or a single reply every time."""

    def __init__(self, reply: Reply) -> None:
        listed = reply if isinstance(reply, list | tuple) else None
        self._queue = deque(map(_as_function, listed or ()))
        self._default = _as_function(reply if listed is None else None)

    async def next(
        self, prompt: str, output_schema: type[BaseModel] | None, session: object
    ) -> ReplyValue | None:
        function = self._queue.popleft() if self._queue else self._default
        value = await await_result(function(prompt, output_schema=output_schema, session=session))
        if value is None or isinstance(value, str | BaseModel | Mapping):
            return value
        raise TypeError(f"a fake's answer must be text, a model or a mapping, not {value!r}")


def schema_defaults(output_schema: type[BaseModel] | None) -> BaseModel | None:
    """Return an instance with the schema's defaults, or None if a field has no default."""
    try:
        return output_schema() if output_schema else None
    except ValidationError:
        return None


def as_answer(value: ReplyValue | None, output_schema: type[BaseModel] | None) -> Answer:
    """Convert a reply to an `Answer`. None becomes the schema's defaults, or else "ok"."""
    if value is None:
        value = schema_defaults(output_schema) or "ok"
    if isinstance(value, str):
        return Answer(value)
    structured = value if isinstance(value, BaseModel) else dict(value)
    return Answer(to_json(structured, by_alias=True).decode(), structured)


def _is_exception_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)


def _as_function(reply: object) -> Callable[..., Any]:
    """Wrap `reply` in a function that accepts any keyword, and passes on those it declares."""
    if not callable(reply) or _is_exception_class(reply):
        return lambda prompt, **_: reply
    parameters = inspect.signature(reply).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return reply
    return lambda prompt, **kwargs: reply(
        prompt, **{key: kwargs[key] for key in kwargs if key in parameters}
    )

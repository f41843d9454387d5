"""The rows of a form, and a pydantic model as such rows."""

import enum
import json
import typing
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Any, Literal

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

WHOLE_FORM = ""


@dataclass(frozen=True, kw_only=True)
class Field:
    """Text, or one of `choices`. An empty value means that it was left out."""

    key: str
    label: str
    section: str = ""
    value: str = ""
    placeholder: str = ""
    help: str = ""
    choices: Mapping[str, str] | None = None
    """Each value, and what it is shown as."""


class Unfit(Exception):
    """What is wrong with a form's values, by key, or under `WHOLE_FORM`."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        self.problems = problems


def model_fields(model: type[BaseModel], texts: Mapping[str, str]) -> list[Field]:
    fields = []
    for key, info in _declared(model).items():
        default, choices = _default(info), _choices(info.annotation)
        if choices is not None and default not in choices:
            choices = {"": "unset"} | choices
        fields.append(
            Field(
                key=key,
                label=info.title or key,
                value=texts.get(key, default if choices else ""),
                placeholder="required" if info.is_required() else default or "optional",
                help=info.description or "",
                choices=choices,
            )
        )
    return fields


def _declared(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {
        info.validation_alias if isinstance(info.validation_alias, str) else name: info
        for name, info in model.model_fields.items()
    }


def changed(model: type[BaseModel], texts: Mapping[str, str]) -> dict[str, str]:
    """Those that say something other than the default, which is then free to change."""
    return {
        key: texts[key]
        for key, info in _declared(model).items()
        if texts.get(key, "") not in ("", _default(info))
    }


def read_model(model: type[BaseModel], texts: Mapping[str, str]) -> BaseModel:
    """Each text is read as its field's type if it can be, and else as JSON. Raises `Unfit`."""
    given = changed(model, texts)
    values: dict[str, Any] = dict(given)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        for key in _problems(error).keys() & given.keys():
            with suppress(ValueError, RecursionError):
                values[key] = json.loads(given[key])
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise Unfit(_problems(error)) from None


def _problems(error: ValidationError) -> dict[str, str]:
    problems: dict[str, str] = {}
    for fault in error.errors():
        key, *within = map(str, fault["loc"] or (WHOLE_FORM,))
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] in ("list_type", "dict_type", "model_type", "set_type", "tuple_type"):
            message += ': write it as JSON, such as ["a", "b"] or {"a": 1}'
        problems.setdefault(key, ": ".join([*within, message]))
    return problems


def _default(info: FieldInfo) -> str:
    if info.is_required() or info.default_factory is not None or info.default is None:
        return ""
    return _as_text(info.default)


def _as_text(value: object) -> str:
    plain = to_jsonable_python(value, fallback=str)
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def _choices(annotation: Any) -> dict[str, str] | None:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, UnionType):
        others = [one for one in arguments if one is not NoneType]
        return _choices(others[0]) if len(others) == 1 else None
    if annotation is bool:
        return {"true": "yes", "false": "no"}
    if isinstance(annotation, enum.EnumMeta):
        arguments = tuple(annotation)
    elif origin is not Literal:
        return None
    return {text: text for text in map(_as_text, arguments)}

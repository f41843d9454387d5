"""Form fields, and converting a pydantic model to and from them."""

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
    """A text field, or a choice if it has `choices`. An empty value means unset."""

    key: str
    label: str
    section: str = ""
    value: str = ""
    placeholder: str = ""
    help: str = ""
    choices: Mapping[str, str] | None = None
    """The label of each value."""


class FormError(Exception):
    """A form's values are invalid. `problems` has a message by field key, or `WHOLE_FORM`."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        self.problems = problems


def model_fields(model: type[BaseModel], texts: Mapping[str, str]) -> list[Field]:
    """Return a form field for each field of `model`, filled in from `texts`."""
    fields = []
    for key, info in _fields_by_key(model).items():
        default, choices = _default_text(info), _choices(info.annotation)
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


def _fields_by_key(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {
        info.validation_alias if isinstance(info.validation_alias, str) else name: info
        for name, info in model.model_fields.items()
    }


def without_defaults(
    model: type[BaseModel], texts: Mapping[str, str], defaults: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Drop the values that equal their default, so that a later change to the default applies.

    `defaults` overrides the model's own.
    """
    return {
        key: texts[key]
        for key, info in _fields_by_key(model).items()
        if texts.get(key, "") not in ("", (defaults or {}).get(key, _default_text(info)))
    }


def read_model(model: type[BaseModel], texts: Mapping[str, str]) -> BaseModel:
    """Validate `texts` as `model`. A text that is not valid as it stands is tried as JSON.

    Raises:
        FormError: A value is invalid or missing.
    """
    given = without_defaults(model, texts)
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
        raise FormError(_problems(error)) from None


def _problems(error: ValidationError) -> dict[str, str]:
    problems: dict[str, str] = {}
    for detail in error.errors():
        key, *location = map(str, detail["loc"] or (WHOLE_FORM,))
        message = detail["msg"].removeprefix("Value error, ")
        if detail["type"] in ("list_type", "dict_type", "model_type", "set_type", "tuple_type"):
            message += ': write it as JSON, such as ["a", "b"] or {"a": 1}'
        problems.setdefault(key, ": ".join([*location, message]))
    return problems


def _default_text(info: FieldInfo) -> str:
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

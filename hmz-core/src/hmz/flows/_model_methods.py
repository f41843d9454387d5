"""The methods of a pydantic model, for a frozen dataclass."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, Self, cast

from pydantic import ConfigDict, TypeAdapter


class ModelMethods:
    """Each method takes the options that pydantic's does."""

    # By default infinity is written as null, which would not read back as a limit.
    __pydantic_config__ = ConfigDict(ser_json_inf_nan="strings")

    def model_dump(self, **options: Any) -> dict[str, Any]:
        """Return the fields as a dictionary."""
        return dict(_adapter(type(self)).dump_python(self, **options))

    def model_dump_json(self, **options: Any) -> str:
        """Return the fields as JSON."""
        return _adapter(type(self)).dump_json(self, **options).decode()

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy with the fields in `update` replaced."""
        return cast(Self, replace(cast(Any, self), **(update or {})))

    @classmethod
    def model_validate(cls, obj: object, **options: Any) -> Self:
        """Build one from a mapping. Raises `pydantic.ValidationError`."""
        return cast(Self, _adapter(cls).validate_python(obj, **options))

    @classmethod
    def model_validate_json(cls, json_data: str | bytes, **options: Any) -> Self:
        """Build one from JSON. Raises `pydantic.ValidationError`."""
        return cast(Self, _adapter(cls).validate_json(json_data, **options))


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)

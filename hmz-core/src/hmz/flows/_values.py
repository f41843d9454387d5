"""Frozen dataclasses that are quick to define: generating their methods is much of hmz's start."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(*, kw_only: bool = False, eq: bool = True) -> Callable[[_Class], _Class]:
    """As `dataclass(frozen=True)`, but `repr`, `==` and `hash` are written once, below."""
    shared = {"__repr__": _repr} | ({"__eq__": _eq, "__hash__": _hash} if eq else {})

    def define(cls: _Class) -> _Class:
        dataclass(frozen=True, kw_only=kw_only, eq=False, repr=False)(cls)
        for name, method in shared.items():
            setattr(cls, name, method)
        return cls

    return define


def _repr(self: Any) -> str:
    shown = (f"{one.name}={getattr(self, one.name)!r}" for one in fields(self) if one.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _eq(self: Any, other: object) -> Any:
    return _values(self) == _values(other) if type(other) is type(self) else NotImplemented


def _hash(self: Any) -> int:
    return hash(_values(self))


def _values(instance: Any) -> tuple[object, ...]:
    return tuple(getattr(instance, one.name) for one in fields(instance))

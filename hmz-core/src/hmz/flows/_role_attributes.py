"""Refusing a misspelt attribute of a role, which would otherwise get the default in silence."""

import difflib
import inspect
from collections.abc import Collection

from hmz.flows._permissions import Permission, PermissionKind
from hmz.flows.errors import FlowDefinitionError

# How alike two names must be. A role may keep attributes of its own, so this is strict, unless the
# value shows what was meant.
_SIMILARITY, _SIMILARITY_FOR_A_PERMISSION = 0.82, 0.5
# Without these a role may do more, not less.
_RESTRICTIONS = ("_permission", "_hosts")


def check_attributes(label: str, role: str, role_type: type, base: type, marker: type) -> None:
    """Check the classes that a flow wrote for `role` against what `base` and the mixins declare.

    Raises:
        FlowDefinitionError: An attribute is misspelt, or was given with `:` in place of `=`.
    """
    declaring = (base, *marker.__subclasses__())
    known = {
        name for cls in declaring for name in inspect.get_annotations(cls) if name in vars(cls)
    }
    for cls in role_type.__mro__:
        if cls in declaring or cls.__module__.startswith("hmz.flows."):
            continue
        for name, annotation in inspect.get_annotations(cls).items():
            if name in known and name not in vars(cls) and _is_value(annotation):
                raise FlowDefinitionError(
                    f"{label}: the {name} of {role!r} is not set: use =, not :"
                )
        for name, value in vars(cls).items():
            if name not in known and (meant := _meant(cls, name, value, known - vars(cls).keys())):
                raise FlowDefinitionError(
                    f"{label}: {role!r} sets {name}, which hmz does not read: did you mean {meant}?"
                )


def _meant(cls: type, name: str, value: object, unset: Collection[str]) -> str | None:
    if name.endswith("__") and name.startswith("__") and not _is_permission(value):
        return None
    if callable(value) or hasattr(value, "__get__"):
        return None
    # A public name such as `instructions` may be the flow's own, and older than ours.
    if not name.startswith("_") and not _is_permission(value):
        unset = [one for one in unset if one in _RESTRICTIONS]
    # Python stores `__permission` as `_Reader__permission`.
    plain = name.removeprefix(f"_{cls.__name__.lstrip('_')}__").strip("_").lower()
    by_plain_name = {one.strip("_"): one for one in unset}
    similarity = _SIMILARITY_FOR_A_PERMISSION if _is_permission(value) else _SIMILARITY
    matches = difflib.get_close_matches(plain, by_plain_name, n=1, cutoff=similarity)
    return by_plain_name[matches[0]] if matches else None


def _is_permission(value: object) -> bool:
    return isinstance(value, Permission | PermissionKind)


def _is_value(annotation: object) -> bool:
    """Return True for a value in the place of a type, even under postponed annotations."""
    if isinstance(annotation, str):
        return annotation.endswith(")") or annotation.startswith("[") or annotation[:1].isdigit()
    return isinstance(annotation, Permission | tuple | list | int)

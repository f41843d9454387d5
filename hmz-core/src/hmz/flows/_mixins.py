"""How a class becomes a capability that a role can declare."""

from typing import NoReturn

from hmz.flows.errors import CapabilityNotGranted

STANDS_FOR: dict[type, type] = {}
"""The capability of each mixin that is only another name for one."""


class MethodNotGranted(CapabilityNotGranted, AttributeError):
    """Also an `AttributeError`, so that `hasattr` works."""


def mixins_of(role_type: type, marker: type) -> frozenset[type]:
    """Return a role type's capabilities: its ancestors that have `marker` as a direct base."""
    mixins = (base for base in role_type.__mro__ if marker in base.__bases__)
    return frozenset(STANDS_FOR.get(mixin, mixin) for mixin in mixins)


def refuse_attribute(holder: object, name: str, marker: type[object]) -> NoReturn:
    """Raise for a missing attribute, naming the mixin that would grant it if there is one."""
    if not name.startswith("_"):
        for mixin in marker.__subclasses__():
            if name in vars(mixin):
                role = vars(holder)["_handle"].role
                needed = STANDS_FOR.get(mixin, mixin)
                raise MethodNotGranted(
                    f"{role!r} was not granted {name}: add {needed.__name__} to the role's type"
                )
    raise AttributeError(f"{type(holder).__name__!r} object has no attribute {name!r}")

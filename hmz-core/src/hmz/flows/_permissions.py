"""What an agent may touch."""

from dataclasses import dataclass
from enum import IntEnum


class PermissionKind(IntEnum):
    """The access to one scope: none, read-only, or read and write."""

    NONE = 0
    READ = 1
    ALL = 2

    @classmethod
    def _missing_(cls, value: object) -> "PermissionKind | None":
        return cls.__members__.get(value.upper()) if isinstance(value, str) else None


@dataclass(frozen=True)
class Permission:
    """What an agent may touch. Each scope is a `PermissionKind`, or its name, such as "read".

    Attributes:
        local: The workdir.
        user: The rest of the home folder.
        system: The rest of the machine.
        online: The CLI's web tools and, with the gateway, the whole network. It cannot be READ.

    Raises:
        ValueError: A wider scope has more access than a narrower one.
    """

    local: PermissionKind = PermissionKind.ALL
    user: PermissionKind = PermissionKind.READ
    system: PermissionKind = PermissionKind.READ
    online: PermissionKind = PermissionKind.ALL

    def __post_init__(self) -> None:
        for scope, kind in vars(self).items():
            if isinstance(kind, str) and kind.upper() in PermissionKind.__members__:
                object.__setattr__(self, scope, PermissionKind[kind.upper()])
            elif not isinstance(kind, PermissionKind):
                raise ValueError(f"{scope} must be a PermissionKind or its name, not {kind!r}")
        if not self.local >= self.user >= self.system:
            raise ValueError(f"a permission needs local >= user >= system, unlike {self}")
        if self.online is PermissionKind.READ:
            raise ValueError("online is NONE or ALL: any request can carry data out")

    def covers(self, other: "Permission") -> bool:
        """Return True if this allows everything that `other` does."""
        return (
            self.local >= other.local
            and self.user >= other.user
            and self.system >= other.system
            and self.online >= other.online
        )

    def __str__(self) -> str:
        return " ".join(f"{scope}={kind.name}" for scope, kind in vars(self).items())

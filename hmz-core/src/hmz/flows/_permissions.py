"""What an agent may touch."""

from dataclasses import dataclass
from enum import IntEnum


class PermissionKind(IntEnum):
    """How much of one scope is open."""

    NONE = 0
    READ = 1
    ALL = 2


@dataclass(frozen=True)
class Permission:
    """Access to the workdir, the rest of the home folder, the rest of the machine, and the web."""

    local: PermissionKind = PermissionKind.ALL
    user: PermissionKind = PermissionKind.READ
    system: PermissionKind = PermissionKind.READ
    online: PermissionKind = PermissionKind.ALL

    def __post_init__(self) -> None:
        for scope, kind in vars(self).items():
            if not isinstance(kind, PermissionKind):
                raise ValueError(f"{scope} must be a PermissionKind, not {kind!r}")
        if not self.local >= self.user >= self.system:
            raise ValueError(f"a permission needs local >= user >= system, unlike {self}")
        if self.online is PermissionKind.READ:
            raise ValueError("online is NONE or ALL: any request can carry data out")

    def covers(self, other: "Permission") -> bool:
        """Whether this allows all that `other` does, scope by scope."""
        return (
            self.local >= other.local
            and self.user >= other.user
            and self.system >= other.system
            and self.online >= other.online
        )

    def __str__(self) -> str:
        return " ".join(f"{scope}={kind.name}" for scope, kind in vars(self).items())

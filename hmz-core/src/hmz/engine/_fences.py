"""The fence of a role's processes, and checking that a machine can enforce it."""

import posixpath
from dataclasses import replace
from pathlib import PurePosixPath

from hmz.engine._agent_grant import AgentGrant
from hmz.engine._config import EngineConfig
from hmz.engine._reporter import Reporter
from hmz.flows import HarnessSandboxed, Permission, PermissionKind
from hmz.plugins import AgentRole, Fence, Host, Machine

_ALL = PermissionKind.ALL


def build_fence(
    role: AgentRole,
    permission: Permission,
    hosts: tuple[Host, ...] | None,
    workdir: str,
    config: EngineConfig,
) -> Fence:
    """Return the fence for an agent in `role` that has `permission` and works in `workdir`."""
    if hosts is not None:
        # Some web tools run at the provider, where no list of hosts holds.
        permission = replace(permission, online=PermissionKind.NONE)
    if not config.is_fenced:
        return Fence(replace(permission, local=_ALL, user=_ALL, system=_ALL), workdir)
    own = [
        path if path.startswith("~/") else posixpath.normpath(posixpath.join(workdir, path))
        for path in role.writable
    ]
    return Fence(permission, workdir, writable=(*config.writable, *own))


def check_fence(
    role: str, permission: Permission, machine: Machine, config: EngineConfig, reporter: Reporter
) -> None:
    """Warn of any part of `permission` that will not be enforced on `machine`.

    Raises:
        HarnessSandboxed: There is no fence, and the role is narrower than the default.
    """
    if (config.is_fenced and machine.can_fence) or permission.system is _ALL:
        return
    if config.is_fenced:
        cause = "this machine has no fence"
        hint = (
            "use Linux 5.13 or later with Landlock, or macOS outside any other sandbox "
            "(--no-fence runs only roles with at least the default permission)"
        )
    else:
        cause, hint = "the fence is off", "run without --no-fence or `fence = false`"
    if not permission.covers(Permission(online=PermissionKind.NONE)):
        raise HarnessSandboxed(f"{role!r} is limited to {permission}, but {cause}: {hint}")
    reporter.warn_once(f"{cause}: agents can write wherever you can")


def may_write(grant: AgentGrant, config: EngineConfig, path: str) -> bool:
    """Return True if `grant` lets its agent write `path`, which is written as in `_writable`."""
    permission, wanted = grant.permission, PurePosixPath(posixpath.normpath(path))
    if wanted.parts[:1] == ("~",):
        scope = permission.user
    elif wanted.is_absolute() or ".." in wanted.parts:
        scope = permission.system
    else:
        scope = permission.local
    opened = map(posixpath.normpath, (*config.writable, *grant.role.writable))
    return scope is _ALL or not config.is_fenced or any(map(wanted.is_relative_to, opened))

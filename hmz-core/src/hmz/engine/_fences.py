"""Checking that a machine can enforce a role's permission."""

from hmz.engine._reporter import Reporter
from hmz.flows import HarnessSandboxed, Permission, PermissionKind
from hmz.plugins import Machine


def check_fence(role: str, permission: Permission, machine: Machine, reporter: Reporter) -> None:
    """Warn of any part of `permission` that `machine` will not enforce.

    Raises:
        HarnessSandboxed: The machine has no fence, and the role is narrower than the default.
    """
    if permission.online is PermissionKind.NONE:
        reporter.warn_once(
            f"{role!r} has online=NONE, which turns off its CLI's web tools: "
            "its shell commands can still reach the network"
        )
    if machine.can_fence or permission.system is PermissionKind.ALL:
        return
    if not permission.covers(Permission(online=PermissionKind.NONE)):
        raise HarnessSandboxed(
            f"{role!r} is limited to {permission}, but its machine has no fence to enforce that: "
            "use Linux 5.13 or later with Landlock on, or macOS"
        )
    reporter.warn_once("this machine has no fence: agents can write wherever you can")

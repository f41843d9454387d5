"""What one flow call may do with one agent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from hmz.engine._agent_spec import AgentSpec
from hmz.engine._hooks import Hooks
from hmz.flows import CapabilityNotGranted, Permission, PermissionKind
from hmz.flows._hosts import hosts_of_servers
from hmz.plugins import AgentRole, Host, Skill


@dataclass(frozen=True, eq=False)
class AgentGrant:
    """An agent in a role, with the permission, skills and hooks that it has there."""

    role: AgentRole
    spec: AgentSpec
    permission: Permission
    skills: Mapping[str, Skill]
    """By the name that the role declares, which may be a URL."""
    hooks: Hooks
    hosts: tuple[Host, ...] | None = None
    """The role's own `_hosts`, or what is left of its caller's. None if neither has any."""

    def narrowed(self, permission: Permission | None, skills: Sequence[str] | None) -> Self:
        """Return this grant with less permission or fewer skills. None keeps what it has.

        Raises:
            CapabilityNotGranted: Either argument asks for more than this grant has.
        """
        name = self.role.name
        if permission is not None and not self.permission.covers(permission):
            raise CapabilityNotGranted(
                f"{name!r} was granted {self.permission}, so it cannot derive {permission}"
            )
        kept = self.skills
        if skills is not None:
            wanted = [skills] if isinstance(skills, str) else skills
            known = {**{skill.name: skill for skill in self.skills.values()}, **self.skills}
            if missing := [skill for skill in wanted if skill not in known]:
                raise CapabilityNotGranted(f"{name!r} was not granted the skill {missing[0]!r}")
            kept = {skill: known[skill] for skill in wanted}
        permission = permission or self.permission
        return replace(self, permission=permission, skills=kept, hosts=self.hosts_under(permission))

    def hosts_under(self, permission: Permission) -> tuple[Host, ...] | None:
        """Return the hosts that are left under a narrower permission: none, if it goes offline."""
        return () if self.hosts and permission.online < self.permission.online else self.hosts

    def hosts_for(self, role: AgentRole) -> tuple[Host, ...] | None:
        """Return the hosts that this agent has in a called flow's `role`."""
        if role.hosts is not None or self.hosts is None:
            return role.hosts
        return self.hosts if role.permission.online is PermissionKind.ALL else ()

    def missing_host(self, role: AgentRole) -> Host | None:
        """Return a host that a called flow's `role` asks for and this grant lacks, if any."""
        if self.hosts is None and self.permission.online is PermissionKind.ALL:
            return None
        wanted = role.hosts or ()
        if self.hosts_for(role) is not None:
            wanted += hosts_of_servers(role.mcp_servers.values())
        own = (*(self.hosts or ()), *hosts_of_servers(self.role.mcp_servers.values()))
        return next((host for host in wanted if not host.is_among(own)), None)

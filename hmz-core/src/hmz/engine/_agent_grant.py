"""What one flow call may do with one agent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from hmz.engine._agent_spec import AgentSpec
from hmz.engine._hooks import Hooks
from hmz.flows import CapabilityNotGranted, Permission
from hmz.plugins import AgentRole, Skill


@dataclass(frozen=True, eq=False)
class AgentGrant:
    """An agent in a role, with the permission, skills and hooks that it has there."""

    role: AgentRole
    spec: AgentSpec
    permission: Permission
    skills: Mapping[str, Skill]
    """By the name that the role declares, which may be a URL."""
    hooks: Hooks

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
        return replace(self, permission=permission or self.permission, skills=kept)

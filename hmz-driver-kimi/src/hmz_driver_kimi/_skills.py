"""Kimi lists a session's skills once, in its system prompt, so a later change must be told."""

from collections.abc import Iterable

from hmz.plugins import Json, Skill
from hmz_driver_kimi._server import Server

_KEY = "hmz_skills"


class SkillNews:
    """The role's skills, beside those that the session's metadata says its model knows of."""

    def __init__(self, server: Server, path: str, skills: Iterable[Skill], metadata: Json) -> None:
        self._server = server
        self._path = path
        self._now = sorted(skill.name for skill in skills)
        self._known: list[str] = metadata.get(_KEY, [])

    async def mark_as_known(self) -> None:
        if self._known != self._now:
            await self._server.post(f"{self._path}/profile", {"metadata": {_KEY: self._now}})
            self._known = self._now

    async def take(self) -> str:
        """What to put before the next prompt: nothing, unless the skills have changed."""
        lost, gained = set(self._known) - set(self._now), set(self._now) - set(self._known)
        lines = [f"The skill {name} is no longer available." for name in sorted(lost)]
        if gained:
            lines += [
                f"The skill {one['name']} is now available: {one['description']}"
                for one in (await self._server.get(f"{self._path}/skills"))["skills"]
                if one["path"].endswith(tuple(f"/{name}/SKILL.md" for name in gained))
            ]
        await self.mark_as_known()
        return "\n".join(("<system-reminder>", *lines, "</system-reminder>\n\n")) if lines else ""

"""Telling the model when its skills change. Kimi lists them only once, in the system prompt."""

from collections.abc import Iterable

from hmz.plugins import Json, Skill
from hmz_driver_kimi._server import Server

_METADATA_KEY = "hmz_skills"


class SkillChanges:
    """Compares the role's skills with those that the session's metadata says the model knows."""

    def __init__(self, server: Server, path: str, skills: Iterable[Skill], metadata: Json) -> None:
        self._server = server
        self._path = path
        self._current = sorted(skill.name for skill in skills)
        self._known: list[str] = metadata.get(_METADATA_KEY, [])

    async def mark_as_known(self) -> None:
        if self._known != self._current:
            await self._server.post(
                f"{self._path}/profile", {"metadata": {_METADATA_KEY: self._current}}
            )
            self._known = self._current

    async def announce(self) -> str:
        """Return a note to put before the next prompt, or "" if the skills have not changed."""
        removed, added = (
            set(self._known) - set(self._current),
            set(self._current) - set(self._known),
        )
        lines = [f"The skill {name} is no longer available." for name in sorted(removed)]
        if added:
            lines += [
                f"The skill {one['name']} is now available: {one['description']}"
                for one in (await self._server.get(f"{self._path}/skills"))["skills"]
                if one["path"].endswith(tuple(f"/{name}/SKILL.md" for name in added))
            ]
        await self.mark_as_known()
        return "\n".join(("<system-reminder>", *lines, "</system-reminder>\n\n")) if lines else ""

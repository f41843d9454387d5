"""Telling the model when its skills or instructions change. Kimi builds a system prompt once."""

from hmz.plugins import Json, SessionSetup
from hmz_driver_kimi._server import Server

_SKILLS, _INSTRUCTIONS = "hmz_skills", "hmz_instructions"


class SetupChanges:
    """Compares the session's setup with what its metadata says the model knows."""

    def __init__(self, server: Server, path: str, setup: SessionSetup, metadata: Json) -> None:
        self._server = server
        self._path = path
        skills = sorted(skill.name for skill in setup.skills)
        self._current: Json = {_SKILLS: skills, _INSTRUCTIONS: setup.instructions}
        self._known: Json = {
            _SKILLS: metadata.get(_SKILLS, []),
            _INSTRUCTIONS: metadata.get(_INSTRUCTIONS, ""),
        }

    async def mark_as_known(self) -> None:
        if self._known != self._current:
            await self._server.post(f"{self._path}/profile", {"metadata": self._current})
            self._known = self._current

    async def announce(self) -> str:
        """Return a note to put before the next prompt, or "" if nothing has changed."""
        lines = await self._describe_skill_changes()
        if (text := self._current[_INSTRUCTIONS]) != self._known[_INSTRUCTIONS]:
            lines.append(f"The earlier instructions from hmz no longer apply. {text}".strip())
        await self.mark_as_known()
        return "\n".join(("<system-reminder>", *lines, "</system-reminder>\n\n")) if lines else ""

    async def _describe_skill_changes(self) -> list[str]:
        known, current = set(self._known[_SKILLS]), set(self._current[_SKILLS])
        lines = [f"The skill {name} is no longer available." for name in sorted(known - current)]
        if added := current - known:
            lines += [
                f"The skill {one['name']} is now available: {one['description']}"
                for one in (await self._server.get(f"{self._path}/skills"))["skills"]
                if one["path"].endswith(tuple(f"/{name}/SKILL.md" for name in added))
            ]
        return lines

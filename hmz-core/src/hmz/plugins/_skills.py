"""Skills, held as file contents so that they can be copied to any machine."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from hmz.plugins._machines import Machine


class SkillFile(NamedTuple):
    """One file of a skill. `path` is relative to the skill's folder."""

    path: str
    data: bytes
    executable: bool = False


@dataclass(frozen=True)
class Skill:
    """A folder with a `SKILL.md`."""

    name: str
    files: tuple[SkillFile, ...] = field(repr=False)


async def place_skills(machine: Machine, skills: Iterable[Skill], *, under: str = "") -> str:
    """Write `FOLDER/<under>/NAME/SKILL.md` in the machine's run folder, and return `FOLDER`.

    The same skills always get the same folder, which holds no other skills.
    """
    files = {
        f"{under}/{skill.name}/{file.path}".lstrip("/"): file
        for skill in skills
        for file in skill.files
    }
    digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:12]
    folder = f"{machine.run_folder}/skills-{digest}"
    for path, file in files.items():
        await machine.write(f"{folder}/{path}", file.data, executable=file.executable)
    return folder

"""Reading a skill's folder."""

import os
from pathlib import Path

from hmz.flows import FlowDefinitionError
from hmz.plugins import Skill, SkillFile, limits


def read_skill(name: str, folder: Path, within: Path) -> Skill:
    """Read every file of the skill in `folder`.

    Symlinks must stay inside `within`, because a skill's files are sent to the model.

    Raises:
        FlowDefinitionError: A symlink points outside `within`, or the skill is too large.
    """
    files, size = [], 0
    for path in sorted(folder.rglob("*")):
        relative = path.relative_to(folder)
        if not path.is_file() or {".git", "__pycache__"}.intersection(relative.parts):
            continue
        if not path.resolve().is_relative_to(within.resolve()):
            raise FlowDefinitionError(f"the skill {name!r} links to a file outside it: {relative}")
        size += path.stat().st_size
        if size > limits.SKILL_BYTES:
            limit = limits.SKILL_BYTES // limits.MIB
            raise FlowDefinitionError(f"the skill {name!r} is over {limit} MiB: trim {folder}")
        files.append(SkillFile(relative.as_posix(), path.read_bytes(), os.access(path, os.X_OK)))
    return Skill(name, tuple(files))

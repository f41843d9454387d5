"""Copies a checkout's ignored files into a worktree."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

from . import scripts


def main(source: str, worktree: str, paths: list[str]) -> dict[str, Any]:
    """Copy `paths`, relative to both folders. Never replace a file, or follow a symlink."""
    source, worktree = os.path.realpath(source), os.path.realpath(worktree)
    for path in paths:
        original, copy = Path(source, path), Path(worktree, path)
        if os.path.lexists(copy) or copy.parent.resolve() != copy.parent:
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        if original.is_symlink():
            copy.symlink_to(_link_target(original, source, worktree))
        elif not (original.parents[1] / "pyvenv.cfg").exists() or copy.parent.name != "bin":
            shutil.copy2(original, copy)
        else:
            _copy_venv_program(original, copy)
    return {}


def _link_target(link: Path, source: str, worktree: str) -> str:
    """Return the target for a copy of `link`: in the worktree if the link's is in `source`."""
    written = os.readlink(link)
    target = os.path.normpath(link.parent / written)
    if not f"{target}/".startswith(f"{source}/"):
        return target
    return worktree + target[len(source) :] if os.path.isabs(written) else written


def _copy_venv_program(original: Path, copy: Path) -> None:
    """Copy a virtual environment's program, so that it uses the copied environment."""
    if scripts.interpreter_of(str(original)):
        scripts.write_python_launcher(str(copy), str(copy.with_name("python")), str(original))
    elif copy.name.startswith("activate"):
        old, new = (os.fsencode(path.parents[1]) for path in (original, copy))
        copy.write_bytes(original.read_bytes().replace(old, new))
    else:
        shutil.copy2(original, copy)

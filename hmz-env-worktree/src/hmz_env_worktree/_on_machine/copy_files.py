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
        elif not _names_its_location(original):
            shutil.copy2(original, copy)
        elif scripts.interpreter_of(str(original)):
            scripts.write_python_launcher(str(copy), str(copy.with_name("python")), str(original))
        else:
            old, new = os.fsencode(source), os.fsencode(worktree)
            copy.write_bytes(original.read_bytes().replace(old, new))
    return {}


def _link_target(link: Path, source: str, worktree: str) -> str:
    """Return the target for a copy of `link`: in the worktree if the link's is in `source`."""
    written = os.readlink(link)
    target = os.path.normpath(link.parent / written)
    if not f"{target}/".startswith(f"{source}/"):
        return target
    return worktree + target[len(source) :] if os.path.isabs(written) else written


def _names_its_location(file: Path) -> bool:
    """Return True for the files that tie a virtual environment to the checkout that it is in."""
    if file.parent.name == "site-packages":
        return file.suffix in (".pth", ".egg-link") or file.match("_*editable*.py")
    is_program = file.parent.name == "bin" and (file.parents[1] / "pyvenv.cfg").exists()
    return is_program and (file.match("activate*") or bool(scripts.interpreter_of(str(file))))

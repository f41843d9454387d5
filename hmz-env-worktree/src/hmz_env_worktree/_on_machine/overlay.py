"""Lays a worktree's own virtual environment over the Python that runs this module.

The overlay sees every package of that Python, but what is installed goes into the overlay.
"""

from __future__ import annotations

import os
import re
import site
import sys
import sysconfig
import zlib
from pathlib import Path
from typing import Any

from . import scripts
from .redirect import Checkouts, installs, is_compiled, sources_of

_PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
_NAME = re.compile(r"""\bname\s*=\s*["']?([\w.-]+)""")


def main(worktree: str, others: list[str], folder: str, hook: str, workdir: str) -> dict[str, Any]:
    """Describe what this Python has of the checkouts, and make an overlay in `folder` if needed."""
    checkouts = Checkouts(worktree, others)
    known = (*site.getsitepackages(), site.getusersitepackages())
    site_folders = [path for path in sys.path if path in known]
    projects = _projects_by_name(Path(workdir), worktree)
    copies: dict[str, dict[str, str]] = {path: {} for path in site_folders if os.path.isdir(path)}
    problems = []
    is_installed = False
    for site_folder, copied in copies.items():
        for metadata, origin, is_editable in installs(site_folder):
            name = os.path.basename(metadata).partition("-")[0]
            is_from_checkout = checkouts.top_of(checkouts.moved(origin)) == worktree
            project = checkouts.moved(origin) if is_from_checkout else projects.get(_plain(name))
            sources = sources_of(metadata, project) if project and not is_editable else {}
            # One from an index may only happen to have the project's name.
            if not (is_from_checkout or any(sources.values())):
                continue
            is_installed = True
            if sources and (is_compiled(metadata) or not all(sources.values())):
                problems.append(f"{sys.prefix} has a built copy of {name}")
            else:
                copied.update(sources)
    moved = [path for path in sys.path if checkouts.moved(path) != path]
    is_own = checkouts.top_of(os.path.realpath(sys.prefix)) == worktree
    overlay = None
    if not is_own and (sys.prefix != sys.base_prefix or is_installed or moved):
        overlay = f"{folder}/python-{zlib.crc32(os.fsencode(sys.prefix)):08x}"
        _make_overlay(overlay, site_folders, hook)
        _add_programs(overlay, checkouts)
    return {
        "prefix": sys.prefix,
        "overlay": overlay,
        "copies": copies,
        "problems": problems,
        "missing": [path for path in moved if not os.path.exists(checkouts.moved(path))],
    }


def _projects_by_name(workdir: Path, worktree: str) -> dict[str, str]:
    """Return the projects from the worktree's top to `workdir`, by each name that they may have."""
    folders = [one for one in (workdir, *workdir.parents) if f"{one}/".startswith(f"{worktree}/")]
    return {
        _plain(name): str(folder)
        for folder in reversed(folders)
        for file in map(folder.joinpath, _PROJECT_FILES)
        if file.is_file()
        for name in _NAME.findall(file.read_text("utf-8", errors="replace"))
    }


def _plain(package: str) -> str:
    return re.sub(r"[-_.]+", "_", package).lower()


def _make_overlay(overlay: str, site_folders: list[str], hook: str) -> None:
    import venv

    if not os.path.exists(f"{overlay}/bin/python"):
        venv.create(overlay, symlinks=True)
    lines = [f"import site; site.addsitedir({path!a})" for path in site_folders]
    # PYTHONPATH runs the hook too, but a command may replace or ignore that.
    lines.append(f"import io; exec(io.FileIO({hook!a}).read(), {{'__name__': 'hmz_worktree'}})")
    own_folder = sysconfig.get_path("purelib", "posix_prefix", {"base": overlay})
    # Named to be read last, so that what is installed in the overlay comes first.
    with open(f"{own_folder}/~hmz-worktree.pth", "w") as file:
        file.writelines(f"{line}\n" for line in lines)


def _add_programs(overlay: str, checkouts: Checkouts) -> None:
    """Give the overlay this Python's console scripts, run by the overlay's own interpreter."""
    python = os.path.realpath(sys.executable)
    is_venv = sys.prefix != sys.base_prefix
    folders = [sysconfig.get_path("scripts")]
    if site.ENABLE_USER_SITE:
        folders.insert(0, f"{site.getuserbase()}/bin")
    for entry in (entry for folder in folders for entry in scripts.entries(folder)):
        path = f"{overlay}/bin/{entry.name}"
        if os.path.lexists(path):
            continue
        interpreter = scripts.interpreter_of(entry.path)
        if interpreter and os.path.realpath(interpreter) == python and not entry.is_symlink():
            source = checkouts.moved(scripts.source_of(entry.path))
            scripts.write_python_launcher(path, f"{overlay}/bin/python", source)
        elif is_venv and checkouts.moved(entry.path) == entry.path:
            # `python -m ruff` and the like look for their program beside the interpreter.
            os.symlink(entry.path, path)

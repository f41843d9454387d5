"""Lays a worktree's own virtual environment over the Python that runs this module.

The overlay sees every package of that Python, but what is installed goes into the overlay.
"""

from __future__ import annotations

import json
import os
import site
import sys
import sysconfig
import zlib
from importlib.metadata import Distribution, distributions
from typing import Any
from urllib.parse import unquote, urlsplit

from . import scripts
from .redirect import Checkouts


def main(worktree: str, others: list[str], folder: str, hook: str) -> dict[str, Any]:
    """Describe what this Python has of the checkouts, and make an overlay in `folder` if needed."""
    checkouts = Checkouts(worktree, others)
    known = (*site.getsitepackages(), site.getusersitepackages())
    site_folders = [path for path in sys.path if path in known]
    copies: dict[str, dict[str, str]] = {}
    problems = []
    is_installed = False
    for package in distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        project = os.path.realpath(unquote(urlsplit(origin.get("url", "/")).path))
        if "dir_info" not in origin or checkouts.top_of(checkouts.moved(project)) != worktree:
            continue
        is_installed = True
        if origin["dir_info"].get("editable"):
            continue
        sources = _sources(package, project)
        if sources is None:
            problems.append(f"{sys.prefix} has a built copy of {package.metadata['Name']}")
        else:
            in_folder = copies.setdefault(str(package.locate_file("")), {})
            in_folder.update({name: checkouts.moved(path) for name, path in sources.items()})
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


def _sources(package: Distribution, project: str) -> dict[str, str] | None:
    """Return where the modules of an installed copy are in `project`, or None if any is not."""
    files = [file for file in package.files or () if file.parts[0] != ".."]
    if any(file.suffix == ".so" for file in files):
        return None
    sources = {}
    for top in {file.parts[0] for file in files if file.suffix == ".py"}:
        places = [f"{project}/{layout}{top}" for layout in ("src/", "", "lib/", "python/")]
        source = next(filter(os.path.exists, places), None)
        if source is None:
            return None
        sources[top.partition(".")[0]] = source
    return sources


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

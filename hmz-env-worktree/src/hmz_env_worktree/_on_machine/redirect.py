"""Makes a Python process import a worktree's code instead of another checkout's.

A copy of this file, ending in a call to `redirect`, runs as each Python in the worktree starts.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from importlib.machinery import ModuleSpec
    from typing import Any

_NOT_SOURCE = {"site-packages", "dist-packages", ".git"}
_LAYOUTS = ("src/", "", "lib/", "python/")


class Checkouts:
    """A worktree, and the repository's other checkouts. All are real paths."""

    def __init__(self, worktree: str, others: list[str]) -> None:
        self.worktree, self.others = worktree, others
        # Innermost first, since one checkout may lie inside another.
        self._tops = sorted({worktree, *others}, key=len, reverse=True)

    def top_of(self, real_path: str) -> str | None:
        return next((top for top in self._tops if f"{real_path}/".startswith(f"{top}/")), None)

    def moved(self, path: str) -> str:
        """Return the worktree's counterpart of another checkout's code. Return any other as is."""
        real = os.path.realpath(path) if os.path.isabs(path) else ""
        top = self.top_of(real)
        if top is None or top == self.worktree or self._is_dependency(real, top):
            return path
        return self.worktree + real[len(top) :]

    def _is_dependency(self, path: str, top: str) -> bool:
        """Return True if `path` is in a Python installation, or a clone that the worktree lacks."""
        while path != top:
            if (
                os.path.basename(path) in _NOT_SOURCE
                or is_python_prefix(path)
                or (
                    os.path.exists(f"{path}/.git")
                    and not os.path.exists(self.worktree + path[len(top) :])
                )
            ):
                return True
            path = os.path.dirname(path)
        return False


def is_python_prefix(folder: str) -> bool:
    standard_library = f"lib/python3.{sys.version_info[1]}/os.py"
    marks = ("pyvenv.cfg", "conda-meta", standard_library)
    return any(os.path.exists(f"{folder}/{mark}") for mark in marks)


def redirect(worktree: str, others: list[str], copies: dict[str, dict[str, str]]) -> None:
    """Point this process's imports at the worktree.

    Args:
        copies: For each site folder of the active Python, the source of the modules in it that
            are copies of the project's.
    """
    checkouts = Checkouts(worktree, others)
    sys.path[:] = dict.fromkeys(map(checkouts.moved, sys.path))
    for name, module in list(sys.modules.items()):
        _redirect_module(name, getattr(module, "__dict__", {}), checkouts)
    for finder in sys.meta_path:
        if not getattr(finder, "__module__", "").startswith("_frozen_importlib"):
            _redirect_finder(finder, checkouts)
    sources: dict[str, str] = {}
    for folder in reversed(sys.path):
        if os.path.basename(folder) in _NOT_SOURCE and os.path.isdir(folder):
            copied = copies[folder] if folder in copies else _copied_modules(folder, checkouts)
            sources.update(copied, **_linked_modules(folder, checkouts))
    if sources:
        sys.meta_path.insert(0, _SourceFinder(sources))


def installs(site_folder: str) -> Iterator[tuple[str, str, bool]]:
    """Yield each package's metadata folder, local project if any, and whether it is editable."""
    for name in os.listdir(site_folder):
        metadata = f"{site_folder}/{name}"
        if name.endswith(".dist-info"):
            yield (metadata, *_origin(metadata))


def sources_of(metadata: str, project: str) -> dict[str, str]:
    """Return where each module of an installed package is in `project`, or "" if it is not."""
    files = _installed_files(metadata)
    sources = {}
    for top in {_top_module(file, files) for file in files if file.endswith((".py", ".so"))}:
        places = (f"{project}/{layout}{top}" for layout in _LAYOUTS)
        sources[top.partition(".")[0].replace("/", ".")] = next(filter(os.path.exists, places), "")
    return sources


def is_compiled(metadata: str) -> bool:
    return any(file.endswith(".so") for file in _installed_files(metadata))


def import_next_sitecustomize() -> None:
    """Import the `sitecustomize` that this file hides, if there is one."""
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    here = os.path.dirname(__file__)
    later = sys.path[sys.path.index(here) + 1 :] if here in sys.path else []
    spec = PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


def _redirect_module(name: str, names: dict[str, Any], checkouts: Checkouts) -> None:
    """Correct the paths that a `.pth` file has already loaded."""
    if name.startswith("__editable__"):
        # The tables of a setuptools finder.
        mapping, namespaces = names.get("MAPPING", {}), names.get("NAMESPACES", {})
        mapping.update({key: checkouts.moved(path) for key, path in mapping.items()})
        for paths in namespaces.values():
            paths[:] = map(checkouts.moved, paths)
    elif "__path__" in names and not names.get("__file__"):
        paths = list(names["__path__"])
        moved = [checkouts.moved(path) for path in paths]
        if moved != paths:
            names["__path__"] = moved


def _redirect_finder(finder: Any, checkouts: Checkouts) -> None:
    # Patch it in place: its owner may look for it in `sys.meta_path`.
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: ModuleSpec | None = original(name, path, target)
        if spec is None or not spec.origin or checkouts.moved(spec.origin) == spec.origin:
            return spec
        return _spec_at(name, checkouts.moved(spec.origin))

    original: Any = getattr(finder, "find_spec", None)
    if original and hasattr(finder, "__dict__"):
        finder.find_spec = staticmethod(find_spec) if isinstance(finder, type) else find_spec


def _copied_modules(site_folder: str, checkouts: Checkouts) -> dict[str, str]:
    """Return the source of each module that was installed as a copy of another checkout's."""
    sources = {}
    for metadata, project, is_editable in installs(site_folder):
        if not is_editable and checkouts.moved(project) != project:
            found = sources_of(metadata, checkouts.moved(project))
            sources.update(dict.fromkeys(found, "") if is_compiled(metadata) else found)
    return sources


def _origin(metadata: str) -> tuple[str, bool]:
    text = _read(f"{metadata}/direct_url.json")
    if "file://" not in text:
        return "", False
    import json
    from urllib.parse import unquote, urlsplit

    origin = json.loads(text)
    project = os.path.realpath(unquote(urlsplit(origin["url"]).path))
    if "archive_info" in origin:
        # A wheel in `dist` is the project's own. One in `vendor` has no source beside it.
        project = os.path.dirname(os.path.dirname(project))
        if not any(sources_of(metadata, project).values()):
            return "", False
    return project, origin.get("dir_info", {}).get("editable", False)


def _installed_files(metadata: str) -> set[str]:
    lines = _read(f"{metadata}/RECORD").splitlines()
    return {line.rsplit(",", 2)[0] for line in lines if not line.startswith("..")}


def _top_module(file: str, files: set[str]) -> str:
    """Return the outermost package that holds `file`. A namespace is shared, so it is not one."""
    folders = (file[:at] for at, letter in enumerate(file) if letter == "/")
    return next((folder for folder in folders if f"{folder}/__init__.py" in files), file)


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _linked_modules(site_folder: str, checkouts: Checkouts) -> dict[str, str]:
    """Return the source of each module that is installed as a symlink into another checkout."""
    with os.scandir(site_folder) as entries:
        links = [entry for entry in entries if entry.is_symlink()]
    moved = {link: checkouts.moved(link.path) for link in links}
    return {link.name.partition(".")[0]: path for link, path in moved.items() if path != link.path}


def _spec_at(name: str, path: str) -> ModuleSpec | None:
    from importlib.machinery import ModuleSpec
    from importlib.util import spec_from_file_location

    for file in (f"{path}/__init__.py", path):
        if os.path.isfile(file):
            return spec_from_file_location(name, file)
    if not os.path.isdir(path):
        return None
    namespace = ModuleSpec(name, None)
    namespace.submodule_search_locations = [path]
    return namespace


def _refuse_installed(name: str, path: Any) -> ModuleSpec | None:
    """Find a module that has no usable source as Python would, unless that finds the copy."""
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec(name, path)
    if spec and _NOT_SOURCE.intersection((spec.origin or "").split("/")):
        raise ImportError(
            f"{spec.origin} was not built from this worktree: have `[worktree] setup` in "
            ".hmz/config.toml install the project",
            name=name,
        )
    return spec


class _SourceFinder:
    """Finds each of some modules at one path, and never in the site folder."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        if not self._sources[name]:
            return _refuse_installed(name, path)
        spec = _spec_at(name, self._sources[name])
        if spec is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec

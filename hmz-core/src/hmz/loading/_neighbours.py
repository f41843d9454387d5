"""Letting a flow import the modules beside it by their bare names.

Its folder never goes on `sys.path`, where a flow called `queue` would hide the standard library's.
Only the names that its code imports are served, and each name belongs to one file at a time.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

claimed: dict[str, Path] = {}
"""For each top-level name that is served, the folder that it is in."""


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(claimed[name])]) if name in claimed else None


def claim(name: str, folder: Path) -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    claimed[name] = folder


def forget(name: str) -> None:
    """Drop a module and those under it, so that the next import reads the files again."""
    claimed.pop(name, None)
    for loaded in [one for one in sys.modules if one == name or one.startswith(f"{name}.")]:
        del sys.modules[loaded]


def imported_by(entry: Path) -> dict[str, Path]:
    """The neighbours that a flow's file or folder imports, directly or through one another."""
    found: dict[str, Path] = {}
    unread, read = [entry], set()
    while unread:
        source = unread.pop()
        if source in read:
            continue
        read.add(source)
        for name, is_relative in _imports(source):
            if is_relative:
                unread += filter(None, [_module_in(entry.parent, name)] if entry.is_file() else [])
            elif name not in found and (module := _neighbour(entry, name)):
                found[name] = module.parent
                unread.append(module)
    return found


def _neighbour(entry: Path, name: str) -> Path | None:
    if name in sys.stdlib_module_names or (name in sys.modules and name not in claimed):
        return None
    own = _module_in(entry if entry.is_dir() else entry.parent, name)
    if own and own != entry and (own.is_file() or (own / "__init__.py").is_file()):
        return own
    # A plain folder, another flow, or the flow itself may only happen to have a library's name.
    module = own or _module_in(entry.parent, name)
    return module if module and (name in claimed or not importlib.util.find_spec(name)) else None


def _module_in(folder: Path, name: str) -> Path | None:
    package, file = folder / name, folder / f"{name}.py"
    if file.is_file() and not (package / "__init__.py").is_file():
        return file
    return package if package.is_dir() else None


def _imports(source: Path) -> Iterator[tuple[str, bool]]:
    for file in _python_files(source):
        try:
            tree = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError):
            continue  # Importing it reports this, if it is imported at all.
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", None)
                for name in [module] if module else [alias.name for alias in node.names]:
                    yield name.partition(".")[0], bool(getattr(node, "level", 0))


def _python_files(source: Path) -> Iterator[Path]:
    if source.is_file():
        yield source
        return
    yield from source.glob("*.py")
    for package in source.glob("*/__init__.py"):
        if not package.parent.is_symlink():
            yield from _python_files(package.parent)

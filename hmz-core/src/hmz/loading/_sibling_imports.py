"""Letting a flow `import helper` when `helper.py` is next to it.

The flow's folder is never put on `sys.path`, where a flow called `queue` would shadow the standard
library's. Instead an import hook finds just the names that the flow's code imports. Each name maps
to one file at a time.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

registered: dict[str, Path] = {}
"""The folder of each top-level module that the import hook finds."""


class _SiblingFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(registered[name])]) if name in registered else None


def register(name: str, folder: Path) -> None:
    """Make `import name` look in `folder`."""
    if _SiblingFinder not in sys.meta_path:
        sys.meta_path.insert(0, _SiblingFinder)
    registered[name] = folder


def unload(name: str) -> None:
    """Unregister a module and its submodules, so that the next import reads the files again."""
    registered.pop(name, None)
    for loaded in [one for one in sys.modules if one == name or one.startswith(f"{name}.")]:
        del sys.modules[loaded]


def imported_by(flow_path: Path) -> tuple[dict[str, Path], list[Path]]:
    """Find the sibling modules that a flow imports, directly or indirectly.

    Returns:
        The folder of each one by its name, and all the Python files of the flow and of them.
    """
    found: dict[str, Path] = {}
    pending, read = [flow_path], set()
    while pending:
        source = pending.pop()
        if source in read:
            continue
        read.add(source)
        for name, is_relative in _imports(source):
            if is_relative:
                pending += filter(
                    None, [_module_in(flow_path.parent, name)] if flow_path.is_file() else []
                )
            elif name not in found and (module := _find_sibling(flow_path, name)):
                found[name] = module.parent
                pending.append(module)
    return found, sorted({file for source in read for file in _python_files(source)})


def _find_sibling(flow_path: Path, name: str) -> Path | None:
    """Return the sibling that `import name` means, or None if it means a library."""
    if name in sys.stdlib_module_names or (name in sys.modules and name not in registered):
        return None
    own = _module_in(flow_path if flow_path.is_dir() else flow_path.parent, name)
    if own and own != flow_path and (own.is_file() or (own / "__init__.py").is_file()):
        return own
    # An installed library wins over a plain folder, another flow or the flow itself, any of
    # which may share its name by accident.
    module = own or _module_in(flow_path.parent, name)
    return module if module and (name in registered or not importlib.util.find_spec(name)) else None


def _module_in(folder: Path, name: str) -> Path | None:
    package, file = folder / name, folder / f"{name}.py"
    if file.is_file() and not (package / "__init__.py").is_file():
        return file
    return package if package.is_dir() else None


def _imports(source: Path) -> Iterator[tuple[str, bool]]:
    """Yield each top-level name that `source` imports, and whether the import is relative."""
    for file in _python_files(source):
        try:
            tree = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError):
            continue  # The real import reports the error, if the file is ever imported.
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

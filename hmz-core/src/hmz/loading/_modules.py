"""Importing a flow's file or folder. It is imported again each time, unless a run is using it."""

import ast
import codecs
import hashlib
import importlib
import importlib.util
import linecache
import logging
import sys
import threading
import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from hmz.flows import Flow, FlowDefinitionError, FlowLoadConflict
from hmz.flows._definition import defined
from hmz.flows._runtime import current, early_loads
from hmz.flows._synchronous import unreadable_agents
from hmz.loading import _sibling_imports as sibling_imports

_log = logging.getLogger("hmz.loading")


@dataclass(eq=False)
class FlowModule:
    """An imported file or folder, and the flows that it defines."""

    path: Path
    siblings: dict[str, Path]
    """The folder of each sibling module that it imports, by module name."""
    flows: dict[str, Flow[Any]] = field(default_factory=dict)
    defined_names: list[str] = field(default_factory=list)
    """The names of those, and of the other flows that importing it defined."""
    early_loads: list[str] = field(default_factory=list)
    """The refs that it passed to `load` while it was imported."""
    users: set[object] = field(default_factory=set)
    """The loaders that are using it. It is not imported again while there are any."""

    @property
    def name(self) -> str:
        return self.path.name.removesuffix(".py")


_modules: dict[Path, FlowModule] = {}
_import_lock = threading.RLock()


def acquire(path: Path, user: object) -> FlowModule:
    """Return the module at `path`, importing it unless it is in use, and add `user` to it."""
    with _import_lock:
        module = _modules.get(path)
        if module is None or not module.users:
            module = _modules[path] = _import(path)
        module.users.add(user)
        return module


def module_of(flow: Flow[Any]) -> FlowModule | None:
    """Return the module that `flow` was loaded from, or None if no loader imported it."""
    return next(
        (module for module in _modules.values() if module.flows.get(flow.name) is flow), None
    )


def source_digest(files: Iterable[Path]) -> str:
    """Return a digest of these files, whatever their line endings, or "" if none can be read."""
    texts = []
    for file in files:
        with suppress(OSError):
            texts.append(file.read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))
    return hashlib.sha256(b"\0".join(texts)).hexdigest()[:12] if texts else ""


def _import(path: Path) -> FlowModule:
    importlib.invalidate_caches()
    siblings, files = sibling_imports.imported_by(path)
    module, source = FlowModule(path, siblings), source_digest(files)
    _register_siblings(module)
    # With no current run, a `load()` at import time is deferred. It may name this very module.
    token, loads_token = current.set(None), early_loads.set(module.early_loads)
    defined_before = set(defined.values())
    # Keep __pycache__ out of the user's checkout.
    previous_setting, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        namespace = vars(_execute(module))
    except (Exception, SystemExit) as error:
        _log.debug("importing the flow at %s failed", path, exc_info=True)
        if _is_in_agents_annotation(error):
            raise unreadable_agents(module.name, error) from None
        raise FlowDefinitionError(_format_with_location(error, module)) from None
    finally:
        sys.dont_write_bytecode = previous_setting
        current.reset(token)
        early_loads.reset(loads_token)
    candidates = [
        one for one in namespace.values() if isinstance(one, Flow) and "function" in vars(one)
    ]
    # A file that defines no flow of its own may re-export one that it imports.
    for flow in [one for one in candidates if _defines(module, one)] or candidates:
        if module.flows.setdefault(flow.name, flow) is not flow:
            raise FlowDefinitionError(f"{path}: two flows are called {flow.name!r}: rename one")
        flow.ref, flow._source = f"{module.name}:{flow.name}", source
        # Read the roles now: their annotations resolve only while this module is in sys.modules.
        _ = flow.agent_roles, flow.env_roles
    new_names = {flow.name for flow in defined.values() if flow not in defined_before}
    module.defined_names = sorted(new_names.union(module.flows))
    return module


def _register_siblings(module: FlowModule) -> None:
    """Register the module's sibling imports, and unload those that nothing uses any more."""
    in_use = {name: one for one in _modules.values() if one.users for name in one.siblings}
    for name, folder in module.siblings.items():
        if name in in_use and in_use[name].siblings[name] != folder:
            raise FlowLoadConflict(
                f"{module.path} and {in_use[name].path} each import a module called {name!r}, "
                f"so one run cannot load both: rename one, or write `from . import {name}`"
            )
    for name in sibling_imports.registered.keys() - in_use.keys():
        sibling_imports.unload(name)
    for name, folder in module.siblings.items():
        sibling_imports.register(name, folder)


def _execute(module: FlowModule) -> ModuleType:
    """Run the module in a package of its own, so that relative imports work and cannot clash."""
    package = ModuleType(f"_hmz_flow_{hashlib.sha256(bytes(module.path)).hexdigest()[:12]}")
    package.__path__ = [str(module.path.parent)]
    sibling_imports.unload(package.__name__)
    sys.modules[package.__name__] = package
    file = module.path / "__init__.py" if module.path.is_dir() else module.path
    name = f"{package.__name__}.{module.name.replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError("a flow is a .py file, or a folder with an __init__.py")
    imported = sys.modules[name] = importlib.util.module_from_spec(spec)
    if module.siblings.get(module.name) == module.path.parent:
        sys.modules.setdefault(module.name, imported)
    spec.loader.exec_module(imported)
    return imported


def _defines(module: FlowModule, flow: Flow[Any]) -> bool:
    defined_in = sys.modules.get(flow.function.__module__)
    return Path(getattr(defined_in, "__file__", None) or "").is_relative_to(module.path)


def _is_in_agents_annotation(error: BaseException) -> bool:
    """Return True for a NameError in the annotation of a synchronous flow's first parameter."""
    if not isinstance(error, NameError):
        return False
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return any(
        isinstance(node, ast.FunctionDef)
        and any(
            ast.unparse(decorator).rpartition(".")[2] == "flow" for decorator in node.decorator_list
        )
        and any(
            one.annotation and one.annotation.lineno == frame.lineno for one in node.args.args[:1]
        )
        for node in ast.walk(ast.parse("".join(linecache.getlines(frame.filename))))
    )


def _format_with_location(error: BaseException, module: FlowModule) -> str:
    """Format `error` as `FILE:LINE: message`, using the innermost frame in the flow's files."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    roots = [module.path, *(folder / name for name, folder in module.siblings.items())]
    where = str(module.path)
    for frame in traceback.extract_tb(error.__traceback__):
        file = Path(frame.filename)
        if file.parent == module.path.parent or any(map(file.is_relative_to, roots)):
            where = f"{file}:{frame.lineno}"
    kind = "" if isinstance(error, FlowDefinitionError) else f"{type(error).__name__}: "
    return f"{where}: {kind}{error}"

"""Importing a flow's file or folder. It is read afresh unless a live run is using it."""

import ast
import hashlib
import importlib
import importlib.util
import linecache
import sys
import threading
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from hmz.flows import Flow, FlowDefinitionError, FlowLoadConflict
from hmz.flows._runtime import current
from hmz.flows._synchronous import unreadable_agents
from hmz.loading import _neighbours as neighbours


@dataclass(eq=False)
class Unit:
    """An imported file or folder, and the flows that it defines."""

    entry: Path
    neighbours: dict[str, Path]
    flows: dict[str, Flow[Any]] = field(default_factory=dict)
    holders: set[object] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.entry.name.removesuffix(".py")


_units: dict[Path, Unit] = {}
_importing = threading.RLock()


def hold(entry: Path, holder: object) -> Unit:
    with _importing:
        unit = _units.get(entry)
        if unit is None or not unit.holders:
            unit = _units[entry] = _import(entry)
        unit.holders.add(holder)
        return unit


def unit_of(flow: Flow[Any]) -> Unit | None:
    return next((unit for unit in _units.values() if unit.flows.get(flow.name) is flow), None)


def _import(entry: Path) -> Unit:
    importlib.invalidate_caches()
    unit = Unit(entry, neighbours.imported_by(entry))
    _claim_neighbours(unit)
    # `load` at import time must wait, since what it names may be this very module.
    token = current.set(None)
    # No __pycache__ in the user's checkout.
    bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        module = _execute(unit)
    except (Exception, SystemExit) as error:
        if _is_in_agents_annotation(error):
            raise unreadable_agents(unit.name, error) from None
        raise FlowDefinitionError(_located(error, unit)) from None
    finally:
        sys.dont_write_bytecode = bytecode
        current.reset(token)
    named = [
        one for one in vars(module).values() if isinstance(one, Flow) and "function" in vars(one)
    ]
    # A file that defines none may be the front for one that it imports.
    for flow in [one for one in named if _defines(unit, one)] or named:
        if unit.flows.setdefault(flow.name, flow) is not flow:
            raise FlowDefinitionError(f"{entry}: two flows are called {flow.name!r}: rename one")
        flow.ref = f"{unit.name}:{flow.name}"
        # Read now: their annotations resolve only while this module is the imported one.
        _ = flow.agent_roles, flow.env_roles
    return unit


def _claim_neighbours(unit: Unit) -> None:
    in_use = {name: one for one in _units.values() if one.holders for name in one.neighbours}
    for name, folder in unit.neighbours.items():
        if name in in_use and in_use[name].neighbours[name] != folder:
            raise FlowLoadConflict(
                f"{unit.entry} and {in_use[name].entry} each import a module called {name!r}, "
                f"so one run cannot load both: rename one, or write `from . import {name}`"
            )
    for name in neighbours.claimed.keys() - in_use.keys():
        neighbours.forget(name)
    for name, folder in unit.neighbours.items():
        neighbours.claim(name, folder)


def _execute(unit: Unit) -> ModuleType:
    """Import it inside a package of its own, so that relative imports work and cannot clash."""
    package = ModuleType(f"_hmz_flow_{hashlib.sha256(bytes(unit.entry)).hexdigest()[:12]}")
    package.__path__ = [str(unit.entry.parent)]
    neighbours.forget(package.__name__)
    sys.modules[package.__name__] = package
    file = unit.entry / "__init__.py" if unit.entry.is_dir() else unit.entry
    name = f"{package.__name__}.{unit.name.replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError("a flow is a .py file, or a folder with an __init__.py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if unit.neighbours.get(unit.name) == unit.entry.parent:
        sys.modules.setdefault(unit.name, module)
    spec.loader.exec_module(module)
    return module


def _defines(unit: Unit, flow: Flow[Any]) -> bool:
    module = sys.modules.get(flow.function.__module__)
    return Path(getattr(module, "__file__", None) or "").is_relative_to(unit.entry)


def _is_in_agents_annotation(error: BaseException) -> bool:
    """Unless annotations are postponed, one that names what is not imported fails the import."""
    if not isinstance(error, NameError):
        return False
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return any(
        isinstance(node, ast.FunctionDef)
        and any(ast.unparse(mark).rpartition(".")[2] == "flow" for mark in node.decorator_list)
        and any(
            one.annotation and one.annotation.lineno == frame.lineno for one in node.args.args[:1]
        )
        for node in ast.walk(ast.parse("".join(linecache.getlines(frame.filename))))
    )


def _located(error: BaseException, unit: Unit) -> str:
    """The error, after the last file and line of the flow's own that it passed through."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}: {type(error).__name__}: {error.msg}"
    roots = [unit.entry, *(folder / name for name, folder in unit.neighbours.items())]
    where = str(unit.entry)
    for frame in traceback.extract_tb(error.__traceback__):
        file = Path(frame.filename)
        if file.parent == unit.entry.parent or any(map(file.is_relative_to, roots)):
            where = f"{file}:{frame.lineno}"
    kind = "" if isinstance(error, FlowDefinitionError) else f"{type(error).__name__}: "
    return f"{where}: {kind}{error}"

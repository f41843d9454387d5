"""Public names whose modules are slow to import, and which most programs never touch."""

import importlib
from collections.abc import Callable, Collection


def on_demand(package: str, public: Collection[str], *modules: str) -> Callable[[str], object]:
    """A `__getattr__` for `package` that imports `modules` in turn, until one has the name."""

    def find(name: str) -> object:
        for module in modules if name in public else ():
            if name in (defined := vars(importlib.import_module(f"{package}.{module}"))):
                return defined[name]
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find

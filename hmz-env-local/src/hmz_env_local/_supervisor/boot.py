"""The first code that the supervisor runs. It makes the other modules importable from memory."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

_PACKAGE = "hmz_supervisor"


class _Importer:
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = {f"{_PACKAGE}.{name}": source for name, source in sources.items()}
        self._sources[_PACKAGE] = sources["__init__"]

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        return ModuleSpec(name, self, is_package=name == _PACKAGE)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self._sources[module.__name__], module.__name__, "exec"), vars(module))


def boot(sources: dict[str, str], module: str, *arguments: object) -> None:
    sys.meta_path.insert(0, _Importer(sources))
    __import__(f"{_PACKAGE}.{module}", fromlist=["serve"]).serve(*arguments)

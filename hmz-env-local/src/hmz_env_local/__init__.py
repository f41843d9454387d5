"""The `local` environment of hmz, and the process supervisor that remote machines also run."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hmz_env_local._local import LocalMachine
    from hmz_env_local._machine import SupervisedMachine
    from hmz_env_local._supervisor.required_paths import git_folders

__all__ = ["LocalMachine", "SupervisedMachine", "git_folders"]

_MODULES = {
    "LocalMachine": "._local",
    "SupervisedMachine": "._machine",
    "git_folders": "._supervisor.required_paths",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)

"""Run import-linter on the workspace in the current folder.

The contracts are generated from the folders, so they cover a new distribution or module at once.
"""

import sys
import tempfile
from configparser import ConfigParser
from pathlib import Path

from importlinter.cli import lint_imports

LAYERS = [
    "cli",
    "(agents) | (runner) | (runtime)",
    "sdk | (_sync)",
    "runs",
    "(records) | (config)",
    "loading",
    "engine",
    "plugins",
    "flows",
    "(_utils)",
]
ACYCLIC = ["hmz.engine", "hmz.plugins", "hmz.runs"]
FOR_PLUGINS = ("hmz.flows.", "hmz.plugins.", "hmz.sdk.")

Section = dict[str, str | list[str]]


def modules_in(package: Path) -> list[str]:
    paths = (file.relative_to(package.parent).with_suffix("") for file in package.rglob("*.py"))
    return sorted(".".join(path.parts).removesuffix(".__init__") for path in paths)


def is_open_to_plugins(module: str) -> bool:
    in_core = module.partition(".")[0] == "hmz"
    return "._" not in module and (not in_core or f"{module}.".startswith(FOR_PLUGINS))


def contracts(modules: dict[str, list[str]]) -> dict[str, Section]:
    plugins = [package for package in modules if package != "hmz"]
    found: dict[str, Section] = {
        "The core's layers": {
            "type": "layers",
            "containers": "hmz",
            "layers": LAYERS,
            "exhaustive": "true",
            "exhaustive_ignores": "__main__",
        },
        "The core has no import cycles": {"type": "acyclic_siblings", "ancestors": ACYCLIC},
        "The core imports no plugin": {
            "type": "forbidden",
            "source_modules": "hmz",
            "forbidden_modules": plugins,
            # Under TYPE_CHECKING, for its types. At runtime it arrives through an entry point.
            "ignored_imports": "hmz.sdk.fakes -> hmz_driver_fake.fakes",
            "unmatched_ignored_imports_alerting": "none",
        },
    }
    for plugin in plugins:
        others = [module for package in modules if package != plugin for module in modules[package]]
        found[f"{plugin} imports only what is public"] = {
            "type": "forbidden",
            "source_modules": [plugin, f"{plugin}.**"],
            "forbidden_modules": [module for module in others if not is_open_to_plugins(module)],
            "as_packages": "false",
            "allow_indirect_imports": "true",
        }
    return found


def as_ini(section: Section) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else "\n" + "\n".join(value)
        for key, value in section.items()
    }


def main() -> int:
    patterns = ("hmz-*/src/*/__init__.py", "flowverses/*/src/*/__init__.py")
    packages = sorted(file.parent for pattern in patterns for file in Path.cwd().glob(pattern))
    sys.path[:0] = [str(package.parent) for package in packages]
    modules = {package.name: modules_in(package) for package in packages}

    config = ConfigParser()
    config["importlinter"] = as_ini({"root_packages": list(modules)})
    for number, (name, contract) in enumerate(contracts(modules).items()):
        config[f"importlinter:contract:{number}"] = as_ini({"name": name, **contract})
    with tempfile.NamedTemporaryFile("w", suffix=".ini") as file:
        config.write(file)
        file.flush()
        return lint_imports(config_filename=file.name, no_cache=True, no_logo=True)


if __name__ == "__main__":
    sys.exit(main())

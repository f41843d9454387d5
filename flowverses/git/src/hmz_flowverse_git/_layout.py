"""Finding the flows in a folder by their file names, without importing any."""

from pathlib import Path

# What a repository may have at its root besides its one flow.
_NOT_FLOWS = frozenset({"conftest", "flows", "noxfile", "setup", "test", "tests"})


def flow_files_in(folder: Path) -> dict[str, Path]:
    """Return the Python files and packages in `folder` that can be flows, by name."""
    paths = {file.stem: file for file in folder.glob("*.py") if file.is_file()}
    paths |= {file.parent.name: file.parent for file in folder.glob("*/__init__.py")}
    return {name: path for name, path in paths.items() if name[0] not in "_."}


def single_flow_in(folder: Path) -> Path | None:
    """Return the folder if it is a package, else its module of the same name, else its only one."""
    if (folder / "__init__.py").is_file():
        return folder
    modules = {
        name: path
        for name, path in flow_files_in(folder).items()
        if name not in _NOT_FLOWS and not name.startswith("test_")
    }
    named = modules.get(folder.name) or modules.get(folder.name.replace("-", "_"))
    return named or (modules.popitem()[1] if len(modules) == 1 else None)

"""Each distribution declares what it imports, and imports what it declares."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[2]
MEMBERS = sorted(
    src.parent for glob in ("hmz-*/src", "flowverses/*/src") for src in ROOT.glob(glob)
)
# These are loaded through entry points.
USED_WITHOUT_IMPORT = {"hmz-testkit": {"hmz-driver-fake", "hmz-env-local", "pytest-asyncio"}}

each_member = pytest.mark.parametrize("folder", MEMBERS, ids=lambda folder: folder.name)


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def requirements(folder):
    table = project(folder)
    groups = [table["dependencies"], *table.get("optional-dependencies", {}).values()]
    return [Requirement(line) for group in groups for line in group]


def imported_modules(folder):
    for file in folder.glob("src/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                yield node.module.partition(".")[0]


@pytest.fixture(scope="module")
def providers():
    """Map each top-level module to its distribution. Editable installs do not list theirs."""
    found = {name: canonicalize_name(one) for name, (one, *_) in packages_distributions().items()}
    for folder in MEMBERS:
        found |= {package.name: project(folder)["name"] for package in folder.glob("src/*")}
    return found


def mismatches(folder, providers):
    """Return the distributions that are imported but undeclared, and declared but unused."""
    name = project(folder)["name"]
    modules = set(imported_modules(folder)) - sys.stdlib_module_names
    imported = {providers.get(module, module) for module in modules} - {name}
    if name == "hmz-core":
        # Only for its types, under TYPE_CHECKING: see scripts/check_imports.py.
        imported.discard("hmz-driver-fake")
    used = imported | USED_WITHOUT_IMPORT.get(name, set())
    declared = {canonicalize_name(one.name) for one in requirements(folder)}
    return {"undeclared": used - declared, "unused": declared - used}


@each_member
def test_imports_and_dependencies_match(folder, providers):
    assert mismatches(folder, providers) == {"undeclared": set(), "unused": set()}


def test_a_lazy_undeclared_import_and_an_unused_dependency_are_found(tmp_path, providers):
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "hmz-x"\ndependencies = ["hmz-core", "Rich>=13"]'
    )
    (tmp_path / "src").mkdir()
    (tmp_path / "src/x.py").write_text(
        "import os, hmz.flows\ndef f():\n    from pydantic_core import to_json"
    )
    assert mismatches(tmp_path, providers) == {"undeclared": {"pydantic-core"}, "unused": {"rich"}}


@each_member
def test_members_accept_each_others_patch_releases_but_not_the_next_minor(folder):
    names = {project(member)["name"] for member in MEMBERS}
    major, minor, patch = Version(project(ROOT)["version"]).release
    current, patched = f"{major}.{minor}.{patch}", f"{major}.{minor}.{patch + 1}"
    for one in requirements(folder):
        if one.name in names:
            accepted = one.specifier.filter([current, patched, f"{major}.{minor + 1}.0"])
            assert list(accepted) == [current, patched], one

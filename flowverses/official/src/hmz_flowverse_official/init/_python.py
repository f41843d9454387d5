"""How a Python project is installed and tested: with uv, Poetry or pip."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from typing import Any

from hmz_flowverse_official.init._project import Project, Toolchain, table
from hmz_flowverse_official.init._python_tests import test_arguments

_TEST_NAMES = ("test", "tests", "testing")
_DEVELOPMENT_NAMES = ("dev", "develop", "development")
_TEST_REQUIREMENTS = [
    pattern.format(name)
    for name in (*_TEST_NAMES, *_DEVELOPMENT_NAMES)
    for pattern in (
        "requirements-{}.txt",
        "requirements_{}.txt",
        "{}-requirements.txt",
        "{}_requirements.txt",
        "requirements/{}.txt",
        "{}/requirements.txt",
    )
]
_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", *_TEST_REQUIREMENTS)
_PIP = ".venv/bin/python -m pip install"


def python_toolchain(project: Project) -> Toolchain | None:
    pyproject = project.toml("pyproject.toml")
    # A stray Python file among another language's does not make a Python project.
    if not project.has(*_MARKERS) and project.has("package.json", "Cargo.toml", "go.mod"):
        return None
    arguments = test_arguments(project, _MARKERS)
    if not project.has(*_MARKERS) and not arguments:
        return None
    tools = table(pyproject, "tool")
    is_uv = project.has("uv.lock") or ("uv" in tools and not project.has("poetry.lock"))
    # What uv installs is declared in standard tables, so pip can stand in for it.
    if is_uv and (shutil.which("uv") or not shutil.which("python3")):
        return _uv(pyproject, arguments)
    if not is_uv and (project.has("poetry.lock") or "poetry" in tools):
        return _poetry(pyproject, arguments)
    return _pip(project, pyproject, arguments)


def _uv(pyproject: Mapping[str, Any], arguments: str) -> Toolchain:
    extras = table(pyproject, "project", "optional-dependencies")
    groups = table(pyproject, "dependency-groups")
    extra, group = _for_tests(extras), _for_tests(groups)
    options = _option("--extra", extra) + _option("--group", "" if group == "dev" else group)
    if table(pyproject, "tool", "uv", "workspace"):
        options += " --all-packages"
    installed = (
        table(pyproject, "project").get("dependencies"),
        table(pyproject, "tool", "uv").get("dev-dependencies"),
        [extras.get(extra), groups.get(group), groups.get("dev")],
    )
    pytest = " --with pytest" if _lacks_pytest(arguments, installed) else ""
    return Toolchain(
        program="uv",
        setup=f"uv sync{options}",
        prefix=f"uv run{options}{pytest} ",
        test=arguments and f"python {arguments}",
    )


def _poetry(pyproject: Mapping[str, Any], arguments: str) -> Toolchain:
    poetry = table(pyproject, "tool", "poetry")
    extras = table(pyproject, "project", "optional-dependencies") or table(poetry, "extras")
    groups = table(poetry, "group")
    group = _for_tests(groups)
    options = _option("--extras", _for_tests(extras))
    options += _option("--with", group if table(groups, group).get("optional") else "")
    # Poetry installs into an active environment if there is one, and that is the checkout's.
    setup = "env -u VIRTUAL_ENV -u CONDA_PREFIX POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"
    setup += options
    declared = (poetry, pyproject.get("project"), pyproject.get("dependency-groups"))
    if _lacks_pytest(arguments, declared):
        setup += f" && {_PIP} pytest"
    return Toolchain(
        program="poetry",
        setup=setup,
        prefix="poetry run ",
        test=arguments and f"python {arguments}",
    )


def _pip(project: Project, pyproject: Mapping[str, Any], arguments: str) -> Toolchain:
    setup = ["python3 -m venv .venv"]
    # On their own, because pip refuses any other requirement beside ones that have hashes.
    files = (project.first("requirements.txt"), project.first(*_TEST_REQUIREMENTS))
    setup += [f"{_PIP} -r {file}" for file in files if file]
    packages = _pip_packages(project, pyproject)
    if "pytest" in arguments:
        packages.append("pytest")
    if group := _for_tests(table(pyproject, "dependency-groups")):
        setup.append(f"{_PIP} 'pip>=25.1'")
        packages += ["--group", group]
    if packages:
        setup.append(f"{_PIP} {shlex.join(packages)}")

    venvs = (name for name in (".venv", "venv", "env") if project.has(f"{name}/pyvenv.cfg"))
    venv = next(venvs, "")
    prefix = f'PATH="$PWD/{venv}/bin:$PATH" ' if venv else ""
    if any(project.folder.glob("src/**/*.py")):
        # Otherwise the tests could pass on an installed copy of the package.
        prefix += "PYTHONPATH=src "
    notes = []
    if arguments and not (venv or os.environ.keys() & {"VIRTUAL_ENV", "CONDA_PREFIX"}):
        notes.append("To work in this folder, not a worktree, first install the test dependencies.")
    return Toolchain(
        program="python3",
        setup=" && ".join(setup),
        prefix=prefix,
        test=arguments and f"python3 {arguments}",
        notes=tuple(notes),
    )


def _pip_packages(project: Project, pyproject: Mapping[str, Any]) -> list[str]:
    """Return pip's arguments for the project itself and its tests' extra."""
    extras = table(pyproject, "project", "optional-dependencies")
    if "build-system" not in pyproject and not project.has("setup.py", "src"):
        # An application, which setuptools may be unable to build.
        lists = (table(pyproject, "project").get("dependencies"), extras.get(_for_tests(extras)))
        return [str(one) for listed in lists if isinstance(listed, list) for one in listed]
    if not pyproject.keys() & {"project", "build-system"} and not project.has("setup.py"):
        return []
    for name in ("setup.cfg", "setup.py"):
        after = project.text(name).partition("extras_require")[2]
        extras = extras or dict.fromkeys(re.findall(r"(\w+)[\"']?\s*[:=]", after))
    extra = _for_tests(extras)
    return ["-e", f".[{extra}]" if extra else "."]


def _for_tests(lists: Mapping[str, Any]) -> str:
    """Return the name of the extra or group that the tests most likely need, or ""."""
    with_pytest = [name for name, listed in lists.items() if "pytest" in str(listed)]
    likely = (*_TEST_NAMES, *with_pytest, *_DEVELOPMENT_NAMES)
    return next((name for name in likely if name in lists), "")


def _lacks_pytest(arguments: str, dependencies: object) -> bool:
    return "pytest" in arguments and "pytest" not in str(dependencies)


def _option(flag: str, value: str) -> str:
    return f" {flag} {shlex.quote(value)}" if value else ""

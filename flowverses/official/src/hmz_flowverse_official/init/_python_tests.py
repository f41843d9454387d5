"""Choosing the runner of a Python project's tests."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from hmz_flowverse_official.init._project import Project

_PYTEST = "-m pytest"


def test_arguments(project: Project, dependency_files: Sequence[str]) -> str:
    """Return the arguments to `python` that run the tests, or "" if there are none."""
    files = list(project.find("test_*.py", "*_test.py", "test.py", "tests.py"))
    settings = "\n".join(map(project.text, (*dependency_files, "tox.ini", "pytest.ini")))
    if not files:
        has_own_names = "python_files" in settings or "--doctest" in settings
        return _PYTEST if has_own_names else ""
    if "pytest" not in settings and not any(project.find("conftest.py")):
        if project.has("manage.py"):
            return "manage.py test"
        if _unittest_finds_all(project, files):
            return _unittest(project, files[0].parent)
    if any("_" in file.name for file in files) or "python_files" in settings:
        return _PYTEST
    # By itself pytest does not collect `test.py` or `tests.py`.
    return f"{_PYTEST} {shlex.join(sorted(f'./{file}' for file in files))}"


def _unittest_finds_all(project: Project, files: Sequence[Path]) -> bool:
    """Return True if unittest would run every test. It can pass when it finds none."""
    return all(
        file.parent == files[0].parent
        and len(file.parts) <= 2
        and file.name.startswith("test")
        and re.search(r"^class .*TestCase", text := project.text(str(file)), re.MULTILINE)
        and not re.search(r"^(async )?def test|^class Test\w*:|pytest", text, re.MULTILINE)
        for file in files
    )


def _unittest(project: Project, folder: Path) -> str:
    if folder == Path() or project.has(str(folder / "__init__.py")):
        return "-m unittest"
    return f"-m unittest discover -s {shlex.quote(str(folder))}"

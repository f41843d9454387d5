import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def pyproject(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())


WORKSPACE = pyproject(ROOT)
MEMBERS = [
    folder for glob in WORKSPACE["tool"]["uv"]["workspace"]["members"] for folder in ROOT.glob(glob)
]


def test_the_usual_set_is_every_member():
    names = {pyproject(folder)["project"]["name"] for folder in MEMBERS}
    assert set(WORKSPACE["tool"]["uv"]["sources"]) == names


@pytest.mark.parametrize("folder", MEMBERS, ids=lambda folder: folder.name)
def test_a_member_is_complete(folder):
    [package] = [file.parent for file in folder.glob("src/*/__init__.py")]
    assert (package / "py.typed").exists()
    assert (folder / "README.md").exists()
    assert pyproject(folder)["project"]["version"] == WORKSPACE["project"]["version"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "imported", "allowed"),
    [
        ("hmz_walrus", "hmz.flows", True),
        ("hmz_walrus", "hmz.engine", False),
        ("hmz_walrus.deep", "hmz.engine", False),
        ("hmz_walrus.deep", "hmz.flows._private", False),
        ("hmz.flows._private", "hmz.engine", False),
        ("hmz.cli", "hmz_walrus.deep", False),
    ],
)
def test_the_import_rules_cover_a_new_member(tmp_path, module, imported, allowed):
    layers = ["cli", "sdk", "runs", "loading", "engine", "plugins", "flows"]
    core = ["hmz", "hmz.flows._private", *(f"hmz.{layer}" for layer in layers)]
    for member, modules in {"hmz-core": core, "hmz-x": ["hmz_walrus", "hmz_walrus.deep"]}.items():
        for name in modules:
            folder = tmp_path.joinpath(member, "src", *name.split("."))
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "__init__.py").write_text(f"import {imported}" if name == module else "")

    check = [sys.executable, ROOT / "scripts/check_imports.py"]
    done = subprocess.run(check, cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode == 0) is allowed, done.stdout
    assert (f"{module} -> {imported}" in done.stdout) is not allowed

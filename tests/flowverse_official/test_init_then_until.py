"""After nothing but `hmz init`, `until` passes good work and fails broken work."""

import sys

import pytest

# The project builds itself, so that installing it needs no package index.
BACKEND = """\
import os, zipfile

METADATA = "Metadata-Version: 2.1\\nName: shop\\nVersion: 1"

def build_editable(folder, config_settings=None, metadata_directory=None):
    name = "shop-1-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        wheel.writestr("shop.pth", os.path.abspath("src"))
        wheel.writestr("shop-1.dist-info/METADATA", METADATA)
        wheel.writestr("shop-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("shop-1.dist-info/RECORD", "")
    return name
"""
PYTHON = {
    ".gitignore": ".venv\n__pycache__\n",
    "backend.py": BACKEND,
    "pyproject.toml": """\
[project]
name = "shop"
version = "1"
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
""",
    "src/shop/__init__.py": "total = 3\n",
    "tests/test_shop.py": """\
import unittest, shop
class Shop(unittest.TestCase):
    def test_total(self):
        self.assertEqual(shop.total, 3)
""",
}
NPM = {
    ".gitignore": "node_modules\n",
    "package.json": '{"scripts": {"test": "node test.js"}, "dependencies": {"tax": "file:tax"}}',
    "tax/package.json": '{"name": "tax", "version": "1.0.0"}',
    "tax/index.js": "module.exports = 1\n",
    "shop.js": "total = 2 + require('tax')\n",
    "test.js": "require('./shop'); require('assert').equal(total, 3)\n",
}


def commit(sealed, files):
    for name, text in files.items():
        (sealed.project / name).parent.mkdir(parents=True, exist_ok=True)
        (sealed.project / name).write_text(text)
    sealed.run("git", "add", "--all", check=True)
    sealed.run("git", "commit", "--message=Add the shop", check=True)


def until(sealed, command, *options):
    task = f"[[bash: {command}]] [[say: done]]"
    done = sealed.hmz("exec", "-f", "until", "-p", "rounds=1", *options, task, timeout=280)
    return done.returncode, done.stdout + done.stderr


def assert_red_then_green_in_a_worktree(sealed, source):
    before = (sealed.project / source).read_text()
    status, said = until(sealed, f"echo 'total = 4' >> {source}", "-e", "workspace=worktree")
    assert status == 4, said
    status, said = until(sealed, f"echo 'total = 1 + 2' >> {source}", "-e", "workspace=worktree")
    assert status == 0, said
    assert (sealed.project / source).read_text() == before


@pytest.mark.real("claude")
def test_a_src_layout_package_with_the_checkouts_editable_install_active(sealed):
    sealed.require("claude")
    commit(sealed, PYTHON)
    venv = sealed.project / ".venv"
    sealed.run(sys.executable, "-m", "venv", "--without-pip", venv, check=True)
    (next(venv.glob("lib/*/site-packages")) / "shop.pth").write_text(str(sealed.project / "src"))
    path = f"{venv}/bin:{sealed.variables['PATH']}"
    sealed.export(VIRTUAL_ENV=str(venv), PATH=path, PIP_NO_INDEX="1")

    assert sealed.hmz("init").returncode == 0

    assert_red_then_green_in_a_worktree(sealed, "src/shop/__init__.py")
    assert until(sealed, "echo 'total = 40' > src/shop/__init__.py")[0] == 4


@pytest.mark.real("claude", "toolchains")
def test_an_npm_package_with_a_dependency(sealed):
    sealed.require("claude")
    sealed.require("npm")
    commit(sealed, NPM)
    sealed.export(npm_config_offline="true")

    assert sealed.hmz("init").returncode == 0

    assert_red_then_green_in_a_worktree(sealed, "shop.js")

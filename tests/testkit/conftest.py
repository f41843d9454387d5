import os
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

SCRIPTS = Path(sysconfig.get_path("scripts"))


class Author:
    """A plugin author's setup: a throwaway venv that can also import the development install."""

    def __init__(self, sealed, mypy_cache):
        self.sealed = sealed
        self.mypy_cache = mypy_cache
        folder = sealed.root / "venv"
        venv.create(folder, symlinks=True)
        self.python = folder / "bin/python"
        [site] = folder.glob("lib/*/site-packages")
        shared = sysconfig.get_path("purelib")
        (site / "shared.pth").write_text(f"import site; site.addsitedir({shared!r})\n")
        sealed.export(PATH=os.pathsep.join([str(folder / "bin"), sealed.variables["PATH"]]))

    def run(self, *argv, status=0):
        done = self.sealed.run(*argv, timeout=280)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def hmz(self, *arguments, status=0):
        return self.run(self.python, "-m", "hmz", *arguments, status=status)

    def pytest(self, *arguments, status=0):
        return self.run(self.python, "-m", "pytest", "-q", "-rA", *arguments, status=status)

    def new(self, kind, name, *options):
        self.hmz("new", kind, name, *options)
        return self.sealed.project / f"hmz-{kind}-{name}"

    def install(self, *arguments):
        offline = ["--offline", "--no-deps", "--no-build-isolation"]
        self.run(SCRIPTS / "uv", "pip", "install", "--python", self.python, *offline, *arguments)

    def lint(self, *paths):
        self.run(SCRIPTS / "ruff", "check", *paths)
        self.run(SCRIPTS / "ruff", "format", "--check", *paths)
        self.run(sys.executable, "-m", "mypy", "--strict", "--cache-dir", self.mypy_cache, *paths)


@pytest.fixture
def author(sealed, tmp_path_factory):
    return Author(sealed, tmp_path_factory.getbasetemp() / "mypy-cache")

import html
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import httpx
import pytest

pytestmark = [
    pytest.mark.real("install"),
    pytest.mark.timeout(900),
    pytest.mark.xdist_group("packaging"),
]

ROOT = Path(__file__).parents[2]
UV = Path(sysconfig.get_path("scripts"), "uv")
USUAL_SET = set(tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["uv"]["sources"])

# Taken before any test is sealed: installers need this machine's package index settings.
INDEX_SETTINGS = {
    "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME") or str(Path.home() / ".config"),
    **{
        name: value
        for name, value in os.environ.items()
        if name.startswith(("PIP_", "UV_", "SSL_"))
        or name.upper().endswith(("_CA_BUNDLE", "_PROXY"))
    },
}


class Installer:
    """Runs pip, uv and git in a copy of the work tree, committed as it stands."""

    def __init__(self, folder):
        self.tree = folder / "the checkout"
        self.url = f"git+{self.tree.as_uri()}"
        self._variables = INDEX_SETTINGS | {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "UV_CACHE_DIR": str(folder / "uv-cache"),
            "UV_PYTHON": sys.executable,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        }
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
            if (ROOT / name).is_file():
                (self.tree / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, self.tree / name)
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        self.run("git", "init", XDG_CONFIG_HOME=folder)
        self.run("git", "add", ".", XDG_CONFIG_HOME=folder)
        self.run("git", *author, "commit", "--message=Copy", XDG_CONFIG_HOME=folder)

    def run(self, *argv, **variables):
        env = self._variables | variables
        done = subprocess.run(argv, cwd=self.tree, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    def pip_install(self, venv, *arguments):
        self.run(UV, "venv", "--no-project", "--seed", venv)
        self.run(venv / "bin/python", "-m", "pip", "install", "--no-compile", *arguments)


@pytest.fixture(scope="module")
def installer(tmp_path_factory):
    return Installer(tmp_path_factory.mktemp("packaging"))


@pytest.fixture
def venv(tmp_path):
    return tmp_path / "venv"


@pytest.fixture
def user(sealed):
    """A sealed environment without the development install on its PATH."""
    sealed.export(PATH=os.defpath)
    return sealed


def installed_in(venv):
    records = venv.glob("lib/*/site-packages/*.dist-info")
    return {record.name.partition("-")[0].replace("_", "-") for record in records}


def assert_the_demo_runs(user, venv, *hmz):
    installed = installed_in(venv)
    assert installed >= USUAL_SET
    assert not installed & {"hmz", "pytest"}
    done = user.run(*hmz, "demo")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "scripted" in done.stdout + done.stderr


def assert_the_web_page_is_served(user, hmz):
    argv, out = [hmz, "web", "--no-open"], subprocess.PIPE
    with subprocess.Popen(argv, cwd=user.project, env=user.variables, stdout=out) as server:
        try:
            url = httpx.URL(server.stdout.readline().decode().strip())
            page = httpx.get(url, trust_env=False, timeout=60).raise_for_status().text
            files = re.findall(r'(?:href|src)="(/static/[^"]+)"', page)
            assert files
            for file in files:
                httpx.get(url.join(html.unescape(file)), trust_env=False).raise_for_status()
        finally:
            server.terminate()


def test_pip_installs_from_a_checkout(installer, venv, user):
    installer.pip_install(venv, ".")
    # A cached wheel would be installed again after the checkout had changed.
    assert not list(installer.tree.parent.glob(".cache/pip/wheels/**/hmz_*.whl"))
    assert_the_demo_runs(user, venv, venv / "bin/hmz")


def test_pip_installs_from_a_git_url(installer, venv, user):
    installer.pip_install(venv, installer.url)
    assert_the_demo_runs(user, venv, venv / "bin/hmz")


def test_uv_runs_it_from_a_checkout(installer, user):
    # The first `uv run` installs, so that the one which starts hmz needs no settings of ours.
    installer.run(UV, "run", "true")
    uv_run = (UV, "run", "--no-sync", "--project", installer.tree)
    assert_the_demo_runs(user, installer.tree / ".venv", *uv_run, "hmz")


def test_uv_installs_it_as_a_tool(installer, tmp_path, user):
    folders = {"UV_TOOL_DIR": tmp_path / "tools", "UV_TOOL_BIN_DIR": tmp_path / "bin"}
    installer.run(UV, "tool", "install", installer.url, **folders)
    assert_the_demo_runs(user, tmp_path / "tools/hmz-all", tmp_path / "bin/hmz")


def test_pip_installs_wheels_built_from_the_sdists(installer, tmp_path, venv, user):
    installer.run(UV, "build", "--all-packages", "--out-dir", tmp_path)
    installer.pip_install(venv, *tmp_path.glob("*.whl"))
    [metadata] = venv.glob("lib/*/site-packages/hmz_all-*.dist-info/METADATA")
    assert "Requires-Dist: hmz-core~=" in metadata.read_text()
    assert_the_demo_runs(user, venv, venv / "bin/hmz")
    assert_the_web_page_is_served(user, venv / "bin/hmz")


def test_the_core_alone_runs_and_says_what_to_install(installer, venv, user):
    installer.run(UV, "venv", "--no-project", venv)
    installer.run(UV, "pip", "install", "--python", venv, "./hmz-core")
    assert installed_in(venv) & USUAL_SET == {"hmz-core"}

    assert user.run(venv / "bin/hmz", "--version").returncode == 0
    for arguments, distribution in [
        (["demo"], "hmz-driver-fake"),
        (["exec", "-f", "chat", "-a", "claude", "hello"], "hmz-flowverse-official"),
    ]:
        done = user.run(venv / "bin/hmz", *arguments)
        assert done.returncode == 2, done.stdout + done.stderr
        assert distribution in done.stderr
        assert "Traceback" not in done.stderr

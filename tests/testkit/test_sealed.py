import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from hmz_testkit.sealed import CliSetup, MissingProgram, Sealed

PRINT_ENVIRONMENT = "import json, os; print(json.dumps(dict(os.environ)))"
BY_HAND = [sys.executable, "-m", "hmz_testkit.sealed"]


@pytest.fixture
def outer_secret(monkeypatch):
    monkeypatch.setenv("OUTER_SECRET", "outer")


def test_this_process_and_its_children_are_sealed(outer_secret, sealed):
    assert set(os.environ) - {"PYTEST_CURRENT_TEST"} == set(sealed.variables)
    assert (Path.home(), Path.cwd()) == (sealed.home, sealed.project)
    child = json.loads(sealed.run("python", "-c", PRINT_ENVIRONMENT).stdout)
    assert not {"OUTER_SECRET", "IS_SANDBOX"} & set(child)
    assert Path(child["HMZ_HOME"]).parent == sealed.home
    assert sealed.run("git", "rev-list", "--count", "HEAD").stdout == "1\n"


def test_the_proxy_refuses_connections(sealed):
    port = int(sealed.variables["HTTPS_PROXY"].removeprefix("http://127.0.0.1:"))
    with pytest.raises((ConnectionRefusedError, TimeoutError)):
        socket.create_connection(("127.0.0.1", port), timeout=1)


def test_another_cli_can_be_configured(sealed):
    sealed.configure(CliSetup({"WALRUS_URL": "$MODEL_URL/v1"}, {".walrus/url": "$MODEL_URL"}))
    assert os.environ["WALRUS_URL"] == sealed.variables["WALRUS_URL"] == f"{sealed.model.url}/v1"
    assert (sealed.home / ".walrus/url").read_text() == sealed.model.url


def test_outside_pytest_the_process_is_left_alone_and_nothing_remains(monkeypatch, tmp_path):
    monkeypatch.setenv("HMZ_TEST_CLIS", str(tmp_path))
    before = dict(os.environ)
    with Sealed() as sealed:
        assert dict(os.environ) == before
        assert sealed.variables["PATH"].startswith(f"{tmp_path}/node_modules/.bin:")
        with pytest.raises(MissingProgram, match="HMZ_TEST_CLIS"):
            sealed.require("claude")
    assert not sealed.root.exists()


def test_a_command_runs_sealed_by_hand(outer_secret, tmp_path):
    ask = """
import json, os, sys, urllib.request
assert "OUTER_SECRET" not in os.environ
body = json.dumps({"messages": [], "tools": [{"name": "Bash"}]}).encode()
print(json.load(urllib.request.urlopen(os.environ["MODEL_URL"] + "/messages", body))["content"])
sys.exit(7)
"""
    options = ["--script", "[[say: by hand]]", "--log", tmp_path / "log"]
    done = subprocess.run([*BY_HAND, *options, "python", "-c", ask], capture_output=True, text=True)
    assert done.returncode == 7, done.stderr
    assert "by hand" in done.stdout
    assert json.loads((tmp_path / "log").read_text())["path"] == "/messages"


INNER_TESTS = """
import os, sys, pytest

PATH = os.environ["PATH"]

def test_the_plugin_has_imported_nothing():
    assert not {"hmz", "hmz_testkit.model", "hmz_testkit.sealed"} & set(sys.modules)

def test_missing(sealed, monkeypatch):
    monkeypatch.setenv("OUTER_SECRET", "inner")
    monkeypatch.setenv("PATH", "inner")
    sealed.require("no-such-program")

def test_the_environment_is_back():
    assert os.environ["OUTER_SECRET"] == "outer"
    assert os.environ["PATH"] == PATH and "MODEL_URL" not in os.environ

@pytest.mark.real
def test_real_and_skipped(sealed):
    pytest.skip("for any reason")
"""


@pytest.mark.parametrize(
    ("ci", "summary"), [("", "2 passed, 2 skipped"), ("1", "2 failed, 2 passed")]
)
def test_skips_are_failures_in_ci(outer_secret, tmp_path, ci, summary):
    (tmp_path / "conftest.py").write_text((Path(__file__).parents[1] / "conftest.py").read_text())
    (tmp_path / "test_inner.py").write_text(INNER_TESTS)
    argv = [sys.executable, "-m", "pytest", "--strict-markers", f"--basetemp={tmp_path}/base"]
    env = os.environ | {"CI": ci}
    done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert summary in done.stdout


SUITES = """
import pytest
from hmz_testkit.conformance import DriverSuite

pytestmark = pytest.mark.real

class TestUnclaimed(DriverSuite):
    cli = pytest.fixture(lambda self: "fake")

class TestMissing(DriverSuite):
    cli = pytest.fixture(lambda self: "claude")
"""


@pytest.mark.slow
def test_ci_accepts_what_is_not_declared_but_not_a_missing_cli(sealed):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", sealed.project)
    (sealed.project / "test_suites.py").write_text(SUITES)
    sealed.export(CI="true", HMZ_TEST_CLIS=str(sealed.root / "none"))
    report = sealed.run("pytest", "-rA", "-k", "killed_mid_turn").stdout
    assert "1 skipped" in report
    assert "ERROR test_suites.py::TestMissing" in report

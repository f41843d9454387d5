"""What scripts/test selects and installs."""

import json
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TESTS = """
import pytest
from pytest import mark

ssh = pytest.fixture(lambda: None)

def test_quick(): ...
@mark.parametrize("cli", ["claude"])
def test_quick_with_a_name(cli): ...
@mark.slow
def test_slow(): ...
@mark.slow
@mark.real("claude")
def test_claude(): ...
@mark.real("claude")
def test_claude_over_ssh(ssh): ...
@mark.real
@mark.parametrize("cli", ["codex"])
def test_parameter(cli): ...
@mark.real
def test_unnamed(): ...
"""
QUICK = {"quick", "quick_with_a_name[claude]"}
REAL = {"slow", "claude", "claude_over_ssh", "parameter[codex]", "unnamed"}
# A fake npm, which saves the manifest that it is asked to install.
NPM = """#!/bin/sh
cat .clis/package.json > asked
mkdir -p .clis/node_modules/.bin && touch .clis/node_modules/.bin/node
test ! -e fail
"""
LOGGING_NPM = """#!/bin/sh
echo "$HOME ${XDG_CACHE_HOME:-none} $*" >> calls
mkdir -p "${2#--prefix=}/node_modules/.bin" && touch "${2#--prefix=}/node_modules/.bin/omp"
"""


@pytest.fixture
def checkout(sealed):
    shutil.copytree(ROOT / "scripts", sealed.project / "scripts")
    (sealed.project / "tests").mkdir()
    shutil.copy(ROOT / "tests/conftest.py", sealed.project / "tests")
    (sealed.project / "tests/test_it.py").write_text(TESTS)
    return sealed


def collect(checkout, option):
    plugins = ["--disable-plugin-autoload", "-p", "hmz_testkit.pytest_plugin"]
    return checkout.run(sys.executable, "-m", "pytest", *plugins, "--co", "-q", option)


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--quick", QUICK),
        ("--real=", REAL),
        ("--real=claude", {"claude"}),
        ("--real=claude ssh ", {"claude", "claude_over_ssh"}),
        ("--real=codex slow", {"parameter[codex]", "slow"}),
    ],
)
def test_every_test_is_either_quick_or_real_and_names_narrow_it(checkout, option, expected):
    lines = collect(checkout, option).stdout.splitlines()
    assert {line.partition("::test_")[2] for line in lines if "::" in line} == expected


def test_a_mark_with_an_unknown_name_fails_the_quick_run_too(checkout):
    (checkout.project / "tests/test_it.py").write_text(TESTS.replace('real("claude")', 'real("x")'))
    done = collect(checkout, "--quick")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "test_claude: add ['x'] to scripts/real.toml" in done.stderr


def test_only_the_named_clis_are_installed_and_only_once(checkout):
    (npm := checkout.root / "npm").write_text(NPM)
    npm.chmod(0o755)
    checkout.export(PATH=f"{checkout.root}:{checkout.variables['PATH']}")
    asked = checkout.project / "asked"

    def install(*names, status=0):
        asked.unlink(missing_ok=True)
        done = checkout.run(sys.executable, "scripts/install_real.py", *names)
        assert done.returncode == status, done.stderr
        return set(json.loads(asked.read_text())["dependencies"]) if asked.exists() else set()

    assert install("slow") == set()
    assert install("claude", "clod", status=1) == set()
    assert install("claude") == {"@anthropic-ai/claude-code"}
    assert install("claude") == set()
    assert install("codex") == {"@anthropic-ai/claude-code", "@openai/codex", "node"}
    (checkout.project / "fail").touch()
    assert "opencode-ai" in install("opencode", status=1)
    assert "opencode-ai" in install("opencode", status=1)


def test_omp_comes_without_optional_packages_and_no_script_gets_the_users_home(checkout):
    (npm := checkout.root / "npm").write_text(LOGGING_NPM)
    npm.chmod(0o755)
    checkout.export(PATH=f"{checkout.root}:{checkout.variables['PATH']}", XDG_CACHE_HOME="/cache")
    for _ in range(2):
        checkout.run(sys.executable, "scripts/install_real.py", "omp", check=True)
    bun, omp = (checkout.project / "calls").read_text().splitlines()
    for call in (bun, omp):
        assert call.startswith(f"{checkout.project}/.clis/home none ")
        assert f"--userconfig={checkout.home}/.npmrc" in call
    assert "--omit=optional" not in bun
    assert omp.endswith("--ignore-scripts --omit=optional")
    assert (checkout.project / ".clis/bin/omp").exists()


def test_an_unknown_name_lists_the_known_ones(checkout):
    done = checkout.run(sys.executable, "scripts/install_real.py", "clod")
    assert done.stderr.startswith("Unknown name for --real: clod. Choose from:\n  claude ")

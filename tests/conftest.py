import os
import re
import signal
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# Read once: a sealed test has an empty environment while its report is made.
IN_CI = bool(os.environ.get("CI"))

os.environ.setdefault("HMZ_TEST_CLIS", str(ROOT / ".clis"))

# Child processes inherit ignored and blocked signals, from nohup, `&` or a CI runner, and tests
# send these signals to their children. A handler that does nothing is not inherited.
signal.pthread_sigmask(signal.SIG_SETMASK, [])
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out `real` and `slow` tests")
    parser.addoption(
        "--real",
        metavar="'NAME ...'",
        help="run what --quick leaves out: all if empty, else the tests that need only these names",
    )
    parser.addoption("--soak-rounds", type=int, default=0, help="the default meets each fault once")
    parser.addoption("--soak-seed", type=int, default=0, help="chooses the soak's faults")


def needs(item, known):
    """Return the names in scripts/real.toml that a test needs. A quick test needs none."""
    marks = list(item.iter_markers("real"))
    if not marks:
        return {"slow"} if item.get_closest_marker("slow") else set()
    names = {name for mark in marks for name in mark.args}
    if unknown := names - known:
        raise pytest.UsageError(f"{item.nodeid}: add {sorted(unknown)} to scripts/real.toml")
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    implied = {item.path.parent.name.removeprefix("driver_"), *item.fixturenames}
    implied |= {value for value in parameters if isinstance(value, str)}
    return names | (implied & known) or known


def pytest_collection_modifyitems(config, items):
    quick, real = config.getoption("quick"), config.getoption("real")
    if not quick and real is None:
        return
    known = set(tomllib.loads((ROOT / "scripts/real.toml").read_text()))
    chosen = set((real or "").split()) or known
    if unknown := chosen - known:
        raise pytest.UsageError(f"unknown name for --real: {', '.join(sorted(unknown))}")
    selected, deselected = [], []
    for item in items:
        needed = needs(item, known)
        is_selected = (real is not None and needed <= chosen) if needed else quick
        (selected if is_selected else deselected).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = selected


@pytest.fixture(autouse=True)
def temporary_home(monkeypatch, tmp_path_factory):
    """Keep every test, sealed or not, out of the real HOME and the real hmz folders."""
    home = tmp_path_factory.mktemp("home")
    for name in [name for name in os.environ if name.startswith(("XDG_", "HMZ_"))]:
        if name != "HMZ_TEST_CLIS":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("HMZ_HOME", str(home / "hmz-home"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    skipped = report.skipped and not hasattr(report, "wasxfail")
    # A conformance suite skips the capabilities that a plugin does not declare.
    undeclared = skipped and "Not declared: " in report.longrepr[2]
    if IN_CI and skipped and not undeclared and item.get_closest_marker("real"):
        report.outcome = "failed"
        report.longrepr = f"A real test may not be skipped in CI. {report.longrepr[2]}"
    return report


def pytest_runtest_setup(item):
    # Interrupting a flow leaves an exception pending in its thread. On Python 3.11 every
    # traced thread then hangs until that one wakes.
    if (
        sys.version_info < (3, 12)
        and sys.gettrace()
        and re.search("synchronous|blocking_flows", item.nodeid)
    ):
        pytest.skip("hangs under coverage on Python 3.11: use PYTHON=python3.12")

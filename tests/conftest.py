import os
import signal
from pathlib import Path

import pytest

# Read once: a sealed test has an empty environment while its report is made.
IN_CI = bool(os.environ.get("CI"))

os.environ.setdefault("HMZ_TEST_CLIS", str(Path(__file__).parent.parent / ".clis"))

# Under nohup or `&`, what the tests start would ignore these too. A handler is not inherited.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def away_from_home(monkeypatch, tmp_path_factory):
    """No test reads or writes the real HOME or the real hmz folders, sealed or not."""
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
    # A conformance suite passes over what a plugin does not claim, once it has found the program.
    unclaimed = skipped and "Not declared: " in report.longrepr[2]
    if IN_CI and skipped and not unclaimed and item.get_closest_marker("real"):
        report.outcome = "failed"
        report.longrepr = f"A real test may not be skipped in CI. {report.longrepr[2]}"
    return report

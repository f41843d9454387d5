"""Root cannot run rootless Podman, so it runs the tests in `rootless` as `nobody`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent

if os.geteuid() == 0:

    @pytest.mark.real("podman")
    @pytest.mark.timeout(1200)
    def test_the_rootless_tests_pass(pytestconfig):
        variables = {
            name: os.environ[name] for name in ("CI", "HMZ_TEST_CLIS") if name in os.environ
        }
        variables |= {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "HOME": "/nowhere"}
        command = [sys.executable, HERE / "as_nobody.py", sys.executable, "-m", "pytest"]
        options = ["-pno:cacheprovider", f"--real={pytestconfig.getoption('real') or ''}"]
        done = subprocess.run([*command, *options, HERE / "rootless"], env=variables)
        assert done.returncode == 0

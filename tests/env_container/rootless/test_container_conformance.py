import sys

import pytest

from hmz_testkit.conformance import EnvSuite

pytestmark = pytest.mark.real("podman")
# The suite's stray processes are started with this Python.
PYTHON = f'mounts = ["/usr/bin/python3:{sys.executable}"]\n'


class TestPodman(EnvSuite):
    @pytest.fixture
    def env(self, podman, sealed, configure):
        configure(PYTHON)
        return f"podman{sealed.project}"


class TestDockerClient(EnvSuite):
    @pytest.fixture
    def env(self, podman, sealed, configure):
        configure(PYTHON)
        podman.serve()
        return f"docker{sealed.project}"

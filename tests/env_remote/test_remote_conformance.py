import pytest

from hmz_testkit.conformance import EnvSuite

pytestmark = pytest.mark.real


class TestSsh(EnvSuite):
    @pytest.fixture
    def env(self, ssh):
        return ssh.env


@pytest.mark.xdist_group("slurm")
class TestSlurm(EnvSuite):
    @pytest.fixture
    def env(self, slurm):
        return slurm.env

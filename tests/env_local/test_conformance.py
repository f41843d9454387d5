import pytest

from hmz_testkit.conformance import EnvSuite


class TestLocal(EnvSuite):
    @pytest.fixture
    def env(self, sealed):
        return f"local{sealed.project}"

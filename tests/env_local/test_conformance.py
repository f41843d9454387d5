import pytest

from hmz_testkit.conformance import EnvSuite

pytestmark = pytest.mark.slow


class TestLocal(EnvSuite):
    @pytest.fixture
    def env(self, sealed):
        return f"local{sealed.project}"

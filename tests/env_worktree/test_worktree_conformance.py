import pytest

from hmz_testkit.conformance import EnvSuite


@pytest.mark.slow
class TestWorktree(EnvSuite):
    @pytest.fixture
    def env(self):
        return "worktree"

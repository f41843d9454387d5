import pytest

from hmz_testkit.conformance import EnvSuite


class TestWorktree(EnvSuite):
    @pytest.fixture
    def env(self):
        return "worktree"

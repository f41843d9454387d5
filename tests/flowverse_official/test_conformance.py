import pytest

from hmz_testkit.conformance import SourceSuite


class TestOfficial(SourceSuite):
    @pytest.fixture
    def source(self):
        return "@official/{}"

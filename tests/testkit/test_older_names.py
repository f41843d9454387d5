"""A suite's subclass that uses the released names still works."""

from types import SimpleNamespace

import pytest

from hmz_testkit import conformance
from hmz_testkit.conformance import CliUnderTest, DriverSuite, EnvSuite, Sleeper, Trial


def test_the_older_names_are_aliases(sealed):
    assert (Trial, conformance.Witness) == (conformance.DriverHarness, conformance.ModelLog)
    sleeper, log = Sleeper(), SimpleNamespace()
    assert sleeper.as_stray == sleeper.orphan_command
    assert Trial(CliUnderTest("fake", witness=log), sealed).model is log


class TestOverriddenTrial:
    harness = DriverSuite.harness

    @pytest.fixture
    def trial(self):
        return "overridden"

    def test_it_is_what_inherited_tests_get(self, harness):
        assert harness == "overridden"


class TestVisits:
    harness, visits = EnvSuite.harness, EnvSuite.visits

    @pytest.fixture
    def env(self, sealed):
        return f"local{sealed.project}"

    async def test_visit_starts_a_run(self, visits, harness):
        assert visits is harness
        async with visits.visit() as (box, _):
            assert await box.exec(["echo", "hi"]) == (0, "hi\n", "")

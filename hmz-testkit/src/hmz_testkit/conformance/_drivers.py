"""The driver suite."""

import pytest

from hmz_testkit.conformance._cli import CliUnderTest
from hmz_testkit.conformance._driver_faults import Faults
from hmz_testkit.conformance._driver_hooks import Hooks
from hmz_testkit.conformance._driver_sessions import Sessions
from hmz_testkit.conformance._driver_turns import Turns
from hmz_testkit.conformance._trial import Trial
from hmz_testkit.sealed import Sealed


@pytest.mark.asyncio
class DriverSuite(Turns, Sessions, Hooks, Faults):
    """Give it a fixture `cli`: a `CliUnderTest`, or just the agent as `-a` takes it."""

    @pytest.fixture
    def trial(self, sealed: Sealed, cli: CliUnderTest | str) -> Trial:
        return Trial(CliUnderTest(cli) if isinstance(cli, str) else cli, sealed)

"""`DriverSuite`, the conformance tests that every driver must pass."""

import pytest

from hmz_testkit.conformance._cli import CliUnderTest
from hmz_testkit.conformance._driver_endpoints import EndpointTests
from hmz_testkit.conformance._driver_faults import FaultTests
from hmz_testkit.conformance._driver_hooks import HookTests
from hmz_testkit.conformance._driver_sessions import SessionTests
from hmz_testkit.conformance._driver_subscriptions import SubscriptionTests
from hmz_testkit.conformance._driver_tools import ToolTests
from hmz_testkit.conformance._driver_turns import TurnTests
from hmz_testkit.conformance._driver_unattended import UnattendedTests
from hmz_testkit.conformance._harness import DriverHarness
from hmz_testkit.sealed import Sealed


@pytest.mark.asyncio
class DriverSuite(
    TurnTests,
    SessionTests,
    HookTests,
    ToolTests,
    FaultTests,
    UnattendedTests,
    SubscriptionTests,
    EndpointTests,
):
    """Tests a driver against its real CLI.

    Subclass it as `Test...` and define a fixture `cli` that returns a `CliUnderTest`, or just the
    agent as `-a` takes it.
    """

    @pytest.fixture
    def harness(self, trial: DriverHarness) -> DriverHarness:
        """Return the `DriverHarness` for `cli`."""
        return trial

    @pytest.fixture
    def trial(self, sealed: Sealed, cli: CliUnderTest | str) -> DriverHarness:
        """The older name of `harness`. It creates the object, so either can be overridden."""
        return DriverHarness(CliUnderTest(cli) if isinstance(cli, str) else cli, sealed)

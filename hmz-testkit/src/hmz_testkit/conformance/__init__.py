"""Test suites for plugins. Subclass one as `Test...`, and define the one fixture that it needs."""

from hmz_testkit.conformance._cli import CliUnderTest, ModelLog, tool
from hmz_testkit.conformance._driver_endpoints import Router
from hmz_testkit.conformance._drivers import DriverSuite
from hmz_testkit.conformance._envs import EnvSuite
from hmz_testkit.conformance._harness import DriverHarness
from hmz_testkit.conformance._processes import Sleeper, eventually
from hmz_testkit.conformance._sources import SourceSuite

# Older names.
Trial = DriverHarness
Witness = ModelLog

__all__ = [
    "CliUnderTest",
    "DriverHarness",
    "DriverSuite",
    "EnvSuite",
    "ModelLog",
    "Router",
    "Sleeper",
    "SourceSuite",
    "Trial",
    "Witness",
    "eventually",
    "tool",
]

"""Suites that a plugin inherits: subclass one as `Test...`, and give it its one fixture."""

from hmz_testkit.conformance._cli import CliUnderTest, Witness, tool
from hmz_testkit.conformance._drivers import DriverSuite
from hmz_testkit.conformance._envs import EnvSuite
from hmz_testkit.conformance._processes import Sleeper, eventually
from hmz_testkit.conformance._sources import SourceSuite
from hmz_testkit.conformance._trial import Trial

__all__ = [
    "CliUnderTest",
    "DriverSuite",
    "EnvSuite",
    "Sleeper",
    "SourceSuite",
    "Trial",
    "Witness",
    "eventually",
    "tool",
]

"""Suites that a plugin inherits: subclass one as `Test...`, and give it its one fixture."""

from hmz_testkit.conformance._cli import CliUnderTest, Witness, tool
from hmz_testkit.conformance._drivers import DriverSuite
from hmz_testkit.conformance._envs import EnvSuite
from hmz_testkit.conformance._sources import SourceSuite

__all__ = ["CliUnderTest", "DriverSuite", "EnvSuite", "SourceSuite", "Witness", "tool"]

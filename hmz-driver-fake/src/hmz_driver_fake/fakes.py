"""Test a flow on the real engine, with scripted agents and environments in memory."""

from hmz_driver_fake._agents import FakeAgentDriver, FakeSession
from hmz_driver_fake._envs import FakeEnvDriver
from hmz_driver_fake._outworlder import FakeOutworlder
from hmz_driver_fake._run_fake import run_fake

__all__ = ["FakeAgentDriver", "FakeEnvDriver", "FakeOutworlder", "FakeSession", "run_fake"]

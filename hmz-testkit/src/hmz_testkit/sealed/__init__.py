"""A throwaway home and an empty environment, in which agent CLIs talk to the scripted model."""

from hmz.plugins import CliSetup
from hmz_testkit.sealed._sealed import MissingProgram, Sealed

__all__ = ["CliSetup", "MissingProgram", "Sealed"]

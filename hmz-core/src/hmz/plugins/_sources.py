"""Where flows come from. A source only finds folders: the core imports what is in them."""

from dataclasses import dataclass
from pathlib import Path

from hmz.flows.errors import FlowNotFound
from hmz.plugins._services import Services


@dataclass(frozen=True)
class Place:
    """A folder of flows, called `@name`. Several folders may share a name."""

    name: str
    folder: Path
    rank: int = 100
    """Lower ranks are searched first: the project's are 10, the user's 20, the official ones 50."""


class FlowSource:
    """Lists places, fetches remote locations, or both. Its methods block."""

    def __init__(self, services: Services) -> None:
        self.services = services

    def places(self) -> list[Place]:
        """Return the known places in search order, without using the network."""
        return []

    def fetch(self, location: str) -> Path:
        """Fetch `location`, and return the folder that holds its files.

        `location` is a ref up to its `#`, and starts with one of the spec's prefixes. It is fetched
        once in a run, usually on a worker thread. Keep credentials out of errors.

        Raises:
            FlowRefError: The location is malformed.
            FlowNotFound: It cannot be fetched.
        """
        raise FlowNotFound(f"{type(self).__name__} fetches nothing")

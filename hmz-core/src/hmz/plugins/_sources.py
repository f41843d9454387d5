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
    """Lower is looked in first: the project's are 10, the user's 20, the official ones 50."""


class FlowSource:
    """Lists places, fetches remote locations, or both. Its methods block."""

    def __init__(self, services: Services) -> None:
        self.services = services

    def places(self) -> list[Place]:
        """The places known now, nearest first. Never touches the network."""
        return []

    def fetch(self, location: str) -> Path:
        """A folder with the files of `location`: a ref up to its `#`, with a declared prefix.

        Called once for each location in a run, usually from a worker thread. Raises `FlowRefError`
        or `FlowNotFound`, with no credentials in the message.
        """
        raise FlowNotFound(f"{type(self).__name__} fetches nothing")

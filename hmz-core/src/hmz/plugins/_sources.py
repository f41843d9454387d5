"""Where flows come from. A source only finds folders: the core imports what is in them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hmz.flows.errors import FlowNotFound
from hmz.plugins._services import Services


@dataclass(frozen=True, kw_only=True)
class CatalogEntry:
    """What a catalog says of a flow's default version."""

    name: str
    path: Path
    """The file that describes it."""
    version: str = ""
    description: str = ""
    problem: str | None = None
    """Why it cannot be used, if that is known without fetching it."""


class FlowCatalog(ABC):
    """Flows that a place lists without having their files. Only `fetch` may use the network.

    `version` is what follows `@` in the ref, or empty. `caller` is the file or folder of the flow
    that asks, which may have a say in the version.
    """

    @abstractmethod
    def names(self) -> Collection[str]:
        """Return each flow's `NAME` or `USER/NAME`. Every lookup calls this, so keep it quick."""

    @abstractmethod
    def entries(self) -> Iterable[CatalogEntry]:
        """Describe each flow."""

    @abstractmethod
    def holds(self, path: Path) -> bool:
        """Return True if `fetch` gave this path. Such a flow searches this catalog first."""

    @abstractmethod
    def is_fetched(self, name: str, version: str, caller: Path | None) -> bool:
        """Return True if `fetch` has nothing left to fetch. Raises `FlowNotFound` as it would."""

    @abstractmethod
    def fetch(self, name: str, version: str, caller: Path | None) -> Path:
        """Return the flow's file or folder, fetched if need be, usually on a worker thread.

        Raises:
            FlowNotFound: No version fits, or it cannot be fetched.
        """


@dataclass(frozen=True)
class Place:
    """A folder of flows, called `@name`. Several folders may share a name."""

    name: str
    folder: Path
    rank: int = 100
    """Lower ranks are searched first: the project's are 10, the user's 20, the official ones 50."""
    only: str = ""
    """The name of the one flow in `folder`, if the rest of it is to be left alone."""
    catalog: FlowCatalog | None = field(default=None, compare=False, repr=False)
    """More flows, which are searched after those in `folder`."""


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

"""An observer that belongs to one run, for a plugin that needs more than `hmz_event`."""

from abc import ABC, abstractmethod

from hmz.plugins._services import Services
from hmz.plugins.events import Event


class RunObserver(ABC):
    """Receives one run's events. It is created before the checks, so it may refuse the run."""

    def __init__(self, services: Services) -> None:
        self.services = services

    @abstractmethod
    def observe(self, event: Event) -> None:
        """Take the next event, without blocking. If this raises, it gets no more."""

    @abstractmethod
    async def aclose(self) -> None:
        """Finish what the events started, in a bounded time. The process may exit afterwards.

        The record is closed by now, so a notice from here is added to `Run.late_notices`.
        """

"""Session hooks, which let a plugin add to the setup of every conversation that is opened."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from hmz.flows._hosts import Host
from hmz.flows._roles import AgentRole
from hmz.plugins._drivers import SessionSetup, Spend
from hmz.plugins._machines import Machine
from hmz.plugins._meters import Meter
from hmz.plugins._providers import Provider
from hmz.plugins._services import Services


@dataclass(frozen=True, kw_only=True)
class PlannedSession:
    """An agent in a role, and the machine that it would run on."""

    role: AgentRole
    harness: str
    """The CLI's name."""
    account: str
    """The name of an `[accounts]` table, or "" for the CLI's own login."""
    machine: Machine
    provider: Callable[[SessionSetup], Awaitable[Provider]]
    """Asks `Driver.find_provider`, and so may raise `UnsupportedOperation`."""


@dataclass(frozen=True, kw_only=True)
class SessionOpening(PlannedSession):
    """The conversation that is about to be opened."""

    session: int
    """The session's number in events. A session is opened again whenever it is resumed."""
    spent: Callable[[Spend], None]
    """Charge usage that the driver does not report to the session's turn and its budgets."""
    start_metering: Callable[[], Meter]
    """Bill the conversation through the meter that this returns, and ignore the driver's reports.
    Only a hook that sees every one of its model requests may call it."""
    at_close: Callable[[Callable[[], Awaitable[None]]], object]
    """Register cleanup, to be awaited once the conversation has closed or has failed to open."""
    host_refused: Callable[[Host], None] = lambda host: None
    """Report that the role asked for a host that it may not reach. It outlasts the session."""


class SessionHook(ABC):
    """Takes part in opening every conversation. Each run has its own instance."""

    def __init__(self, services: Services) -> None:
        self.services = services

    def connects_offline(self, setup: SessionSetup) -> bool:
        """Return True to have a session with `online=NONE` or `hosts` cut off from the network.

        `prepare` then gets a fence whose `ports` are empty, and adds those through which the
        session reaches its model and `setup.hosts`.
        """
        return False

    async def check(self, setup: SessionSetup, planned: PlannedSession) -> bool:
        """Warn of an agent before the flow starts, or raise an error to refuse the run.

        `setup` has only a fence, the model and the account's variables. The roles of a flow that
        this one calls are not checked, so `prepare` must refuse what this does.

        Returns:
            Whether `prepare` will meter the agent's sessions.
        """
        return False

    @abstractmethod
    async def prepare(self, setup: SessionSetup, opening: SessionOpening) -> SessionSetup:
        """Return `setup`, or a copy from `dataclasses.replace` that adds to it.

        The next hook gets the result, and the driver gets the last one's. If this raises, the
        conversation is not opened and the turn fails.
        """

    async def aclose(self) -> None:  # noqa: B027
        """Clean up, after every conversation has closed and while the machines are still open."""

"""The objects that all the calls of one run share."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any, Protocol

from hmz.engine._artifacts import Artifacts
from hmz.engine._commands import CommandLog
from hmz.engine._config import EngineConfig
from hmz.engine._health import AgentHealth
from hmz.engine._instances import Drivers, Extensions
from hmz.engine._ledger import Ledger
from hmz.engine._meters import SessionMeter
from hmz.engine._pricing import Pricing
from hmz.engine._reporter import Reporter
from hmz.engine._reservations import Reservations
from hmz.engine._session_setups import SessionSetups
from hmz.engine._sessions import SessionRegistry
from hmz.engine._turn_queue import TurnQueue
from hmz.engine._workdirs import WorkdirOutcomes
from hmz.flows import Flow
from hmz.plugins import EnvExtensionSpec, Person, Services, SessionHookSpec, Skill, Spend, Workspace
from hmz.plugins.events import Event


class FlowResolver(Protocol):
    """Finds flows and their skills. A ref is resolved relative to the flow `caller`."""

    def find(self, ref: str, caller: Flow[Any] | None, /, *, fetch: bool) -> Flow[Any] | None: ...
    async def fetch(self, ref: str, caller: Flow[Any] | None, /) -> Flow[Any]: ...
    async def skill(self, name: str, caller: Flow[Any], /) -> Skill: ...


class Engine:
    """Holds one run's shared objects. Calls and turns hand their parts the ones that they use.

    Args:
        local: The run's folder.
        ledger: The root of the budget tree.
        price: Returns the cost of some usage, or None if it has no price.
        hide: Keeps secret values out of events and the log, given their owner and their names.
        abandoned: Receives the reason for the stop when a stopped flow does not return.
        saved_state: The `ctx.state` of each call before the run was resumed, by the call's key.
        last_number: The highest call or session number before the run was resumed.
        is_recorded: Whether the run has a record, and so can be resumed.
    """

    def __init__(
        self,
        *,
        config: EngineConfig,
        services: Services,
        emit: Callable[[Event], None],
        resolver: FlowResolver,
        local: Workspace,
        ledger: Ledger,
        artifacts: Artifacts,
        price: Callable[[Spend], float | None],
        extensions: Collection[EnvExtensionSpec],
        session_hooks: Collection[SessionHookSpec],
        hide: Callable[[str, Mapping[str, str]], None],
        person: Person | None,
        abandoned: asyncio.Future[BaseException],
        saved_state: dict[str, dict[str, str]],
        last_number: int,
        is_recorded: bool,
    ) -> None:
        self.config = config
        self.services = services
        self.resolver = resolver
        self.local = local
        self.ledger = ledger
        self.artifacts = artifacts
        self.person = person
        self.abandoned = abandoned
        self.saved_state = saved_state
        self.is_recorded = is_recorded
        self.reporter = Reporter(emit)
        self.commands = CommandLog(emit)
        self.pricing = Pricing(price, str(services.settings.file))
        self.drivers = Drivers(services)
        self.extensions = Extensions(services, extensions)
        new_meter = partial(
            SessionMeter,
            reservations=Reservations(ledger, services.pins),
            pricing=self.pricing,
            reporter=self.reporter,
        )
        self.session_setups = SessionSetups(
            services, session_hooks, hide, config, self.reporter, new_meter
        )
        self.workdir_outcomes = WorkdirOutcomes(services.pins)
        self.call_numbers = itertools.count(last_number + 1)
        self.sessions = SessionRegistry(last_number + 1)
        self.turn_queue = TurnQueue(config)
        self.health = AgentHealth(config.retry_waits)

    async def aclose(self, *, finished: bool) -> None:
        """Close the remaining conversations, then the drivers, then the other plugins."""
        await self._close_all([session.close_conversation() for session in self.sessions.values()])
        await self._close_all(self.drivers.close_each())
        await self._close_all([hook.aclose() for hook in self.session_setups.hooks])
        await self._close_all(self.extensions.close_each(finished=finished))

    async def _close_all(self, closings: list[Awaitable[None]]) -> None:
        for error in await asyncio.gather(*closings, return_exceptions=True):
            if error is not None:
                self.reporter.warn_of("cleanup failed", error)

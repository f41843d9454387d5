"""The Kimi Code driver. Each conversation is a session in a shared `kimi web` server.

`kimi acp` is not used: it reports most provider failures as a success, and has no usage, steering
or goals. `relay/relay.mjs` serves `kimi web` over stdio, so its port and token stay on its machine.
"""

import re
from dataclasses import replace
from functools import partial

from hmz.flows.errors import HarnessUnrecoverable, SessionLost
from hmz.plugins import (
    Answer,
    Conversation,
    Driver,
    FirstReading,
    Json,
    Machine,
    Prompt,
    Provider,
    ServerPool,
    Services,
    SessionSetup,
    SetupWarnings,
    TurnListener,
)
from hmz_driver_kimi._config import config_file, read_config, read_models
from hmz_driver_kimi._routing import Route
from hmz_driver_kimi._server import Server
from hmz_driver_kimi._session import Session

_SESSION_ID = re.compile(r"[\w-]+", re.ASCII)
_MAX_IDLE_SERVERS = 3
# Kimi ignores a longer system prompt of a plugin.
_MAX_INSTRUCTIONS_BYTES = 32 * 1024


class KimiDriver(Driver):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._pool = ServerPool[Server](services, most_idle=_MAX_IDLE_SERVERS)
        self._warnings = SetupWarnings(services, "kimi")
        self._configs = FirstReading[Json]()

    async def open(self, setup: SessionSetup, machine: Machine) -> Conversation:
        if setup.resume is not None and not _SESSION_ID.fullmatch(setup.resume):
            raise SessionLost(f"{setup.resume!r} is not the id of a Kimi Code session")
        if len(setup.instructions.encode()) > _MAX_INSTRUCTIONS_BYTES:
            raise HarnessUnrecoverable(
                "kimi takes at most 32 KiB of instructions: move some of them into a skill"
            )
        route = await self._route(setup, machine) if setup.endpoint else None
        if route and route.has_secondary_model:
            self._warnings.warn(
                "kimi's secondary model is off while its requests are routed, so subagents use "
                "the session's model"
            )
        conversation = KimiConversation(
            setup, machine, route, self._pool, self.services, self._warnings
        )
        await conversation.load(fork=setup.fork)
        return conversation

    async def billed_model(self, setup: SessionSetup, machine: Machine) -> str | None:
        models = await read_models(setup, machine)
        return models.name_of(models.chosen)

    async def find_provider(self, setup: SessionSetup, machine: Machine) -> Provider:
        return (await self._route(setup, machine)).provider()

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _route(self, setup: SessionSetup, machine: Machine) -> Route:
        key = machine, config_file(setup, machine)
        config = await self._configs.get(key, partial(read_config, setup, machine))
        models = await read_models(setup, machine, config)
        return Route.of(config, models, {**machine.variables, **setup.variables})


class KimiConversation(Conversation):
    """`id` is Kimi's own session id. If the server dies between turns, another resumes it."""

    def __init__(
        self,
        setup: SessionSetup,
        machine: Machine,
        route: Route | None,
        pool: ServerPool[Server],
        services: Services,
        warnings: SetupWarnings,
    ) -> None:
        self.id = setup.resume
        self._setup = setup
        self._machine = machine
        self._route = route
        self._pool = pool
        self._services = services
        self._warnings = warnings
        self._session: Session | None = None

    async def load(self, *, fork: bool = False) -> Session:
        setup, machine, services = self._setup, self._machine, self._services
        route, endpoint = self._route, setup.endpoint
        models = route.models if route else await read_models(setup, machine)
        server = await self._take_server()
        try:
            if route and endpoint:
                models = models.under_alias(await server.add_model(route.model_at(endpoint)))
            session = Session(server, setup, machine, models, services)
            if self.id is None:
                await session.create()
            else:
                loaded_in = next((one for one in self._pool if self.id in one.subscribers), None)
                await session.resume(self.id, fork=fork, loaded_in=loaded_in)
            await server.check_mcp_servers()
        except BaseException:
            self._pool.give_back(server)
            raise
        self.id, self._session = session.id, session
        return session

    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        if self._session is not None:
            server = self._session.server
            if server.failure or server.required_servers.are_broken:
                await self.aclose()
        session = self._session or await self.load()
        if await session.server.required_servers.have_been_lost(session.id):
            await self.aclose()
            session = await self.load()
        return await session.turn(prompt, listener)

    async def steer(self, text: str, *, queued: bool) -> bool:
        return queued and self._session is not None and await self._session.steer(text)

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            try:
                await session.aclose()
            finally:
                self._pool.give_back(session.server)

    async def _take_server(self) -> Server:
        setup, machine, config = self._setup, self._machine, None
        if self._route:
            config = self._route.server_config()
            unset = setup.unset_variables | self._route.unset_variables
            setup = replace(setup, endpoint=None, unset_variables=unset)
        return await self._pool.take(
            (machine, setup.process_key, config),
            lambda: Server(setup, machine, config, self._services, self._warnings),
        )

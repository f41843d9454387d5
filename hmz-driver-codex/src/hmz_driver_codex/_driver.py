"""The Codex driver. Each session is a thread in a shared `codex app-server`."""

from dataclasses import replace
from functools import partial

from hmz.plugins import (
    Conversation,
    Driver,
    FirstReading,
    Machine,
    Provider,
    ServerPool,
    Services,
    SessionSetup,
    SetupWarnings,
    no_proxy_for_loopback,
    run_shielded,
)
from hmz_driver_codex._conversation import CodexConversation
from hmz_driver_codex._launch import Launcher
from hmz_driver_codex._routing import Route
from hmz_driver_codex._server import Server
from hmz_driver_codex._settings import UserConfig

# Enough for a loop that alternates between two roles.
_MAX_IDLE_SERVERS = 2


class CodexDriver(Driver):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._pool = ServerPool[Server](services, most_idle=_MAX_IDLE_SERVERS)
        self._warnings = SetupWarnings(services, "codex")
        self._routes = FirstReading[Route]()

    async def open(self, setup: SessionSetup, machine: Machine) -> Conversation:
        provider = None
        if setup.endpoint:
            launcher = Launcher.of(setup, machine)
            route = await self._route(launcher)
            provider = route.settings_for(setup.endpoint)
            setup = replace(
                setup,
                variables={**setup.variables, **no_proxy_for_loopback(launcher.variables)},
                unset_variables=setup.unset_variables | route.key_variables,
            )
        conversation = CodexConversation(
            setup, machine, provider, self._pool, self.services, self._warnings
        )
        if setup.fork:
            try:
                await conversation.fork()
            except BaseException:
                self.services.spawn(conversation.aclose())
                raise
        return conversation

    async def billed_model(self, setup: SessionSetup, machine: Machine) -> str | None:
        launcher = Launcher.of(setup, machine)
        server = await Server.take(self._pool, launcher, self.services, self._warnings)
        try:
            return await (await UserConfig.read(server)).billed_model(setup.model)
        finally:
            self._pool.give_back(server)

    async def find_provider(self, setup: SessionSetup, machine: Machine) -> Provider:
        launcher = Launcher.of(setup, machine)
        return (await self._route(launcher)).provider(launcher.variables)

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _route(self, launcher: Launcher) -> Route:
        key = launcher.machine, launcher.home
        return await self._routes.get(key, partial(self._read_route, launcher))

    async def _read_route(self, launcher: Launcher) -> Route:
        # Not one of the pool's servers: this one has the user's key, so it must not stay.
        server = Server(launcher, self.services, self._warnings)
        try:
            await server.ready()
            return await Route.read(server, (await UserConfig.read(server)).values)
        finally:
            await run_shielded(server.aclose())

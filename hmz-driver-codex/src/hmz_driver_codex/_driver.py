"""The Codex driver. Each session is a thread in a shared `codex app-server`.

The vendor's SDK is not used, because it bundles its own copy of the CLI, and starts it outside
hmz's fence and only on this machine.
"""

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
        self._billed_models: dict[tuple[Launcher, str | None], str | None] = {}

    async def open(self, setup: SessionSetup, machine: Machine) -> Conversation:
        provider = None
        if setup.endpoint:
            launcher = Launcher.of(setup, machine)
            route = await self._route(launcher, setup.model)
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
        if model := self._billed_models.get((launcher, setup.model)):
            return model
        server = await Server.take(self._pool, launcher, self.services, self._warnings)
        try:
            return await (await UserConfig.read(server)).billed_model(setup.model)
        finally:
            self._pool.give_back(server)

    async def find_provider(self, setup: SessionSetup, machine: Machine) -> Provider:
        launcher = Launcher.of(setup, machine)
        return (await self._route(launcher, setup.model)).provider(launcher.variables)

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _route(self, launcher: Launcher, model: str | None) -> Route:
        key = launcher.machine, launcher.home
        return await self._routes.get(key, partial(self._read_route, launcher, model))

    async def _read_route(self, launcher: Launcher, model: str | None) -> Route:
        # Not one of the pool's servers: this one has the user's key, so it must not stay.
        server = Server(launcher, self.services, self._warnings)
        try:
            await server.ready()
            config = await UserConfig.read(server)
            # The engine asks for this next, which would otherwise start another server.
            self._billed_models[launcher, model] = await config.billed_model(model)
            return await Route.read(server, config.values)
        finally:
            await run_shielded(server.aclose())

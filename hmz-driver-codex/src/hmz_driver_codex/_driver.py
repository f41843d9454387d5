"""The Codex driver. Each session is a thread in a shared `codex app-server`."""

from hmz.plugins import (
    Conversation,
    Driver,
    Machine,
    ServerPool,
    Services,
    SessionSetup,
    SetupWarnings,
)
from hmz_driver_codex._conversation import CodexConversation
from hmz_driver_codex._launch import Launcher
from hmz_driver_codex._server import Server
from hmz_driver_codex._settings import UserConfig

# Enough for a loop that alternates between two roles.
_MAX_IDLE_SERVERS = 2


class CodexDriver(Driver):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._pool = ServerPool[Server](services, most_idle=_MAX_IDLE_SERVERS)
        self._warnings = SetupWarnings(services, "codex")

    async def open(self, setup: SessionSetup, machine: Machine) -> Conversation:
        conversation = CodexConversation(setup, machine, self._pool, self.services, self._warnings)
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

    async def aclose(self) -> None:
        await self._pool.aclose()

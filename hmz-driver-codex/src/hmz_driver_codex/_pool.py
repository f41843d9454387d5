"""The servers of one run: shared while in use, and a few kept warm for the next session."""

import asyncio
from collections import Counter

from hmz.plugins import Services
from hmz_driver_codex._launch import Launcher
from hmz_driver_codex._server import Server

# Enough for a loop that alternates between two roles.
_IDLE_KEPT = 2


class Pool:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._servers: list[Server] = []
        """Least recently given back first."""
        self._users: Counter[Server] = Counter()
        self._closing: set[asyncio.Task[None]] = set()

    async def take(self, launcher: Launcher) -> Server:
        """A server that is ready, to be given back."""
        usable = (one for one in self._servers if one.takes_sessions)
        server = next((one for one in usable if one.launcher == launcher), None)
        if server is None:
            server = Server(launcher, self._services)
            self._servers.append(server)
        self._users[server] += 1
        try:
            await server.ready()
        except BaseException:
            self.give_back(server)
            raise
        if server.is_stale:
            self.give_back(server)
            return await self.take(launcher)
        return server

    def give_back(self, server: Server) -> None:
        self._users -= Counter([server])
        self._servers.sort(key=lambda one: one is server)
        idle = [one for one in self._servers if one not in self._users]
        kept = [one for one in idle if one.takes_sessions][-_IDLE_KEPT:]
        self._close([one for one in idle if one not in kept])

    async def aclose(self) -> None:
        self._close(self._servers.copy())
        await asyncio.gather(*self._closing)

    def _close(self, servers: list[Server]) -> None:
        for server in servers:
            self._servers.remove(server)
            closing = self._services.spawn(server.aclose())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)

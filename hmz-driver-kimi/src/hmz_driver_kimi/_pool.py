"""The servers of one run: one for each machine, fence and set of skills that is in use."""

import asyncio
from collections import Counter, deque
from collections.abc import Hashable

from hmz.plugins import Machine, Services, SessionSetup
from hmz_driver_kimi._server import Server

_MOST_IDLE = 3
_OPENINGS_REMEMBERED = 32


class Pool:
    """Of the idle servers it keeps the latest, and those that sessions keep coming back to."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._current: dict[Hashable, Server] = {}
        self._users: Counter[Server] = Counter()
        self._openings: deque[Hashable] = deque(maxlen=_OPENINGS_REMEMBERED)
        self._closing: set[asyncio.Task[None]] = set()

    async def acquire(self, setup: SessionSetup, machine: Machine) -> Server:
        """A server that is ready, to be given back to `release`."""
        key = (id(machine), setup.fence, setup.skills)
        self._openings.append(key)
        while True:
            if key not in self._current:
                self._current[key] = Server(setup, machine, self._services)
            server = self._current[key]
            self._users[server] += 1
            try:
                if not await server.is_worn_out():
                    await server.ready()
                    return server
            except BaseException:
                self.release(server)
                raise
            if self._current.get(key) is server:
                del self._current[key]
            self.release(server)

    def release(self, server: Server) -> None:
        self._users[server] -= 1
        if self._users[server]:
            return
        visits = Counter(self._openings)
        idle = [key for key, one in self._current.items() if not self._users[one]]
        wanted = [key for key in idle if visits[key] > 1 or self._current[key] is server]
        kept = sorted(wanted, key=visits.__getitem__)[-_MOST_IDLE:]
        for key in idle:
            if key not in kept or self._current[key].failure:
                del self._current[key]
        for one, users in list(self._users.items()):
            if not users and one not in self._current.values():
                self._close(one)

    def holder_of(self, session: str) -> Server | None:
        """The live server that has `session` open."""
        live = (server for server in self._users if server.failure is None)
        return next((server for server in live if session in server.subscribers), None)

    async def aclose(self) -> None:
        for server in list(self._users):
            self._close(server)
        await asyncio.gather(*self._closing)

    def _close(self, server: Server) -> None:
        del self._users[server]
        closing = self._services.spawn(server.aclose())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)

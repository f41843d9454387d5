"""For a CLI that serves many sessions from one process."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, Protocol, TypeVar

from hmz.plugins._services import Services

_TAKINGS_REMEMBERED = 32


class SharedServer(Protocol):
    """What a `ServerPool` holds. It starts when it is made."""

    failure: Exception | None
    """Why it has ended, or did not start."""

    async def ready(self) -> None:
        """Wait for its start, and raise `failure` if there is one."""

    async def is_worn_out(self) -> bool:
        """Whether it should get no more sessions. Never while it is still starting."""

    async def aclose(self) -> None: ...


_Server = TypeVar("_Server", bound=SharedServer)


class ServerPool(Generic[_Server]):
    """One run's servers, by key: all that is fixed at a start, such as the machine and the fence.

    Of the idle ones it keeps the latest and those that sessions come back to, `most_idle` in all.
    """

    def __init__(self, services: Services, *, most_idle: int) -> None:
        self._services = services
        self._most_idle = most_idle
        self._current: dict[Hashable, _Server] = {}
        self._users: Counter[_Server] = Counter()
        self._takings: deque[Hashable] = deque(maxlen=_TAKINGS_REMEMBERED)
        self._closing: set[asyncio.Task[None]] = set()

    def __iter__(self) -> Iterator[_Server]:
        """The live servers, with the worn-out ones that sessions still use."""
        return (server for server in self._users if server.failure is None)

    async def take(self, key: Hashable, start: Callable[[], _Server]) -> _Server:
        """A server that is ready. Give it back, unless this raises or is cancelled."""
        self._takings.append(key)
        while True:
            if key not in self._current:
                self._current[key] = start()
            server = self._current[key]
            self._users[server] += 1
            try:
                if not await server.is_worn_out():
                    await server.ready()
                    return server
            except BaseException:
                self.give_back(server)
                raise
            if self._current.get(key) is server:
                del self._current[key]
            self.give_back(server)

    def give_back(self, server: _Server) -> None:
        if server not in self._users:  # The pool has been closed.
            return
        self._users[server] -= 1
        if not self._users[server]:
            self._trim(latest=server)

    async def aclose(self) -> None:
        self._current.clear()
        for server in list(self._users):
            self._close(server)
        await asyncio.gather(*self._closing)

    def _trim(self, latest: _Server) -> None:
        visits = Counter(self._takings)
        idle = {key: one for key, one in self._current.items() if not self._users[one]}
        live = {key: one for key, one in idle.items() if one.failure is None}
        wanted = [key for key, one in live.items() if visits[key] > 1 or one is latest]
        wanted.sort(key=lambda key: (live[key] is latest, visits[key]), reverse=True)
        for key in idle.keys() - wanted[: self._most_idle]:
            del self._current[key]
        for server, users in list(self._users.items()):
            if not users and server not in self._current.values():
                self._close(server)

    def _close(self, server: _Server) -> None:
        del self._users[server]
        closing = self._services.spawn(server.aclose())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)

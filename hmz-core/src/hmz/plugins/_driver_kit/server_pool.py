"""Sharing server processes between sessions, for a CLI that serves many from one process."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from hmz.plugins._services import Services

_RECENT_KEYS = 32


class SharedServer(Protocol):
    """A server process that a `ServerPool` manages. Creating one starts it."""

    failure: Exception | None
    """Why it ended or failed to start; None otherwise."""

    async def ready(self) -> None:
        """Wait until it has started, and raise `failure` if there is one."""

    async def should_retire(self) -> bool:
        """Return True if it should get no new sessions. Return False while it is starting."""

    async def aclose(self) -> None:
        """End the process."""

    # Hidden from type checkers, so that a server needs only one of the two names.
    if not TYPE_CHECKING:

        async def is_worn_out(self):
            """Call `should_retire`. This is its earlier name, which a server may define."""
            return await self.should_retire()


class _ServerWithEarlierName(Protocol):
    failure: Exception | None

    async def ready(self) -> None: ...

    async def is_worn_out(self) -> bool: ...

    async def aclose(self) -> None: ...


_Server = TypeVar("_Server", bound=SharedServer | _ServerWithEarlierName)


class ServerPool(Generic[_Server]):
    """Start, share and close the servers of one run.

    Args:
        services: The run's services.
        most_idle: How many servers to keep while no session uses them. The last one used comes
            first, then those that have been used most, and more than once.
    """

    def __init__(self, services: Services, *, most_idle: int) -> None:
        self._services = services
        self._most_idle = most_idle
        self._by_key: dict[Hashable, _Server] = {}
        self._session_counts: Counter[_Server] = Counter()
        self._recent_keys: deque[Hashable] = deque(maxlen=_RECENT_KEYS)
        self._closing: set[asyncio.Task[None]] = set()

    def __iter__(self) -> Iterator[_Server]:
        """Iterate over the running servers, including retired ones that sessions still use."""
        return (server for server in self._session_counts if server.failure is None)

    async def take(self, key: Hashable, start: Callable[[], _Server]) -> _Server:
        """Return a server that is ready for a session. Pass it to `give_back` afterwards.

        If this raises or is cancelled, there is nothing to give back.

        Args:
            key: Everything that is fixed when a server starts, such as its machine and fence.
                Sessions share a server only if their keys are equal.
            start: Creates a server, if there is no usable one for `key`.

        Raises:
            Exception: The server's `failure`, if it does not start.
        """
        self._recent_keys.append(key)
        while True:
            if key not in self._by_key:
                self._by_key[key] = start()
            server = self._by_key[key]
            self._session_counts[server] += 1
            try:
                if not await _should_retire(server):
                    await server.ready()
                    return server
            except BaseException:
                self.give_back(server)
                raise
            if self._by_key.get(key) is server:
                del self._by_key[key]
            self.give_back(server)

    def give_back(self, server: _Server) -> None:
        """Tell the pool that one session no longer uses `server`, which it may then close."""
        if server not in self._session_counts:  # The pool has been closed.
            return
        self._session_counts[server] -= 1
        if not self._session_counts[server]:
            self._close_unneeded(latest=server)

    async def aclose(self) -> None:
        """Close every server, including those in use."""
        self._by_key.clear()
        for server in list(self._session_counts):
            self._close(server)
        await asyncio.gather(*self._closing)

    def _close_unneeded(self, latest: _Server) -> None:
        uses = Counter(self._recent_keys)
        idle = {key: one for key, one in self._by_key.items() if not self._session_counts[one]}
        live = {key: one for key, one in idle.items() if one.failure is None}
        keep = [key for key, one in live.items() if uses[key] > 1 or one is latest]
        keep.sort(key=lambda key: (live[key] is latest, uses[key]), reverse=True)
        for key in idle.keys() - keep[: self._most_idle]:
            del self._by_key[key]
        for server, sessions in list(self._session_counts.items()):
            if not sessions and server not in self._by_key.values():
                self._close(server)

    def _close(self, server: _Server) -> None:
        del self._session_counts[server]
        closing = self._services.spawn(server.aclose())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)


async def _should_retire(server: SharedServer | _ServerWithEarlierName) -> bool:
    if hasattr(server, "is_worn_out"):
        return bool(await server.is_worn_out())
    return await server.should_retire()

"""Standing between a driver and its machine. The wiretap, the recorder and replay build on this."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio
from anyio.abc import ByteReceiveStream, ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from hmz.plugins import (
    EnvKind,
    EnvKindSpec,
    EnvRequest,
    Fence,
    Forward,
    ForwardedPort,
    Machine,
    Process,
    Resources,
    Services,
    Workspace,
    implementation_of,
    limits,
)
from hmz.sdk import Hmz

# Not a multiple of three, so a long run of three-byte characters is cut inside one.
_CHUNK_BYTES = 1 << 16
STREAM_CLOSED = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)

_Wrap = Callable[[Machine, Services], Machine]


class Pipe(ByteReceiveStream):
    """An in-memory stdout or stderr: the driver receives what is `put`."""

    def __init__(self) -> None:
        self.drained = asyncio.Event()
        """Set while everything that was put has been received."""
        self.drained.set()
        self._closed = False
        self._chunks: deque[bytes] = deque()
        self._changed = asyncio.Event()

    def put(self, data: bytes) -> None:
        self._chunks.extend(
            data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)
        )
        if self._chunks:
            self.drained.clear()
            self._changed.set()

    async def receive(self, max_bytes: int = _CHUNK_BYTES) -> bytes:
        await asyncio.sleep(0)
        while not self._chunks:
            if self._closed:
                raise anyio.EndOfStream
            self._changed.clear()
            await self._changed.wait()
        chunk = self._chunks.popleft()
        if rest := chunk[max_bytes:]:
            self._chunks.appendleft(rest)
        if not self._chunks:
            self.drained.set()
        return chunk[:max_bytes]

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def aclose(self) -> None:
        self.close()


async def read_lines(stream: ByteReceiveStream) -> AsyncIterator[bytes]:
    """Yield each line with its newline. The last one may have none."""
    buffered = BufferedByteReceiveStream(stream)
    with suppress(anyio.IncompleteRead, *STREAM_CLOSED):
        while True:
            yield await buffered.receive_until(b"\n", limits.PROTOCOL_LINE_BYTES) + b"\n"
    if buffered.buffer:
        yield buffered.buffer


class MachineProxy(Machine):
    """Forwards everything to a real machine. A subclass overrides what it intercepts."""

    def __init__(self, real: Machine, services: Services) -> None:
        self.real, self.services = real, services
        self.home, self.variables = real.home, real.variables
        self.run_folder, self.can_fence = real.run_folder, real.can_fence
        self.can_forward, self.can_forward_port = real.can_forward, real.can_forward_port

    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        fence: Fence | None = None,
    ) -> Process:
        return await self.real.start(argv, cwd=cwd, variables=variables, fence=fence)

    async def forward(self, on_connection: Callable[[ByteStream], object]) -> Forward:
        return await self.real.forward(on_connection)

    async def forward_port(
        self, on_connection: Callable[[ByteStream], object], *, fenced_only: bool = False
    ) -> ForwardedPort:
        return await self.real.forward_port(on_connection, fenced_only=fenced_only)

    async def check_network_fence(self) -> None:
        await self.real.check_network_fence()

    async def which(self, program: str) -> str | None:
        return await self.real.which(program)

    async def read(self, path: str) -> bytes:
        return await self.real.read(path)

    async def write(self, path: str, data: bytes, *, executable: bool = False) -> None:
        await self.real.write(path, data, executable=executable)

    async def make_folder(self, path: str) -> None:
        await self.real.make_folder(path)

    async def resources(self) -> Resources:
        return await self.real.resources()


def proxy_default_env(hmz: Hmz, wrap: _Wrap, on_close: Callable[[], None] = lambda: None) -> None:
    """Make later runs of `hmz` use `wrap(machine, services)` in place of the local machine.

    `on_close` is called just before that machine is closed.
    """
    kinds = hmz.plugins.env_kinds
    for name, spec in list(kinds.items()):
        if spec.is_default:
            kinds[name] = replace(spec, implementation=partial(_ProxyKind, spec, wrap, on_close))


class _ProxyKind(EnvKind):
    def __init__(
        self, spec: EnvKindSpec, wrap: _Wrap, on_close: Callable[[], None], services: Services
    ) -> None:
        super().__init__(services)
        self._real = implementation_of(spec.name, spec.implementation)(services)
        self._wrap, self._on_close = wrap, on_close

    async def open(self, request: EnvRequest) -> Workspace:
        real = await self._real.open(request)
        return replace(real, machine=self._wrap(real.machine, self.services))

    async def aclose(self, *, finished: bool) -> None:
        self._on_close()
        await self._real.aclose(finished=finished)

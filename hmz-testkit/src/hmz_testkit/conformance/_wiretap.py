"""The faults that a real CLI cannot be made to show, put between its pipes and its driver."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream
from anyio.streams.buffered import BufferedByteReceiveStream

from hmz.plugins import (
    EnvKind,
    EnvKindSpec,
    EnvRequest,
    Fence,
    Machine,
    Process,
    Resources,
    Services,
    Workspace,
    implementation_of,
    limits,
)

# Not a multiple of three, so a long run of three-byte characters is cut inside one.
_CHUNK = 1 << 16
_GONE = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


@dataclass
class Wiretap:
    """Every line that a fenced process prints goes through `tamper`, which may change it."""

    tamper: Callable[["TappedProcess", bytes], bytes] = lambda process, line: line
    processes: list["TappedProcess"] = field(default_factory=list)
    abandoned: list["TappedProcess"] = field(default_factory=list)
    """Those that their driver had not ended when the machine was closed."""

    def on(self, spec: EnvKindSpec) -> EnvKindSpec:
        return replace(spec, implementation=partial(_TappedKind, spec, self))


class _Pipe(ByteReceiveStream):
    def __init__(self) -> None:
        self.is_over = False
        self.drained = asyncio.Event()
        self.drained.set()
        self._chunks: deque[bytes] = deque()
        self._changed = asyncio.Event()

    def put(self, data: bytes) -> None:
        self._chunks.extend(data[at : at + _CHUNK] for at in range(0, len(data), _CHUNK))
        if self._chunks:
            self.drained.clear()
            self._changed.set()

    async def receive(self, max_bytes: int = _CHUNK) -> bytes:
        await asyncio.sleep(0)
        while not self._chunks:
            if self.is_over:
                raise anyio.EndOfStream
            self._changed.clear()
            await self._changed.wait()
        chunk = self._chunks.popleft()
        if rest := chunk[max_bytes:]:
            self._chunks.appendleft(rest)
        if not self._chunks:
            self.drained.set()
        return chunk[:max_bytes]

    async def aclose(self) -> None:
        self.is_over = True
        self._changed.set()


class _Counted(ByteSendStream):
    def __init__(self, stream: ByteSendStream) -> None:
        self.sends = 0
        self._stream = stream

    async def send(self, item: bytes) -> None:
        self.sends += 1
        await self._stream.send(item)

    async def aclose(self) -> None:
        await self._stream.aclose()


class TappedProcess(Process):
    """`stdout.put` and `stderr.put` say things in its name."""

    stdin: _Counted
    stdout: _Pipe
    stderr: _Pipe

    def __init__(self, real: Process, tap: Wiretap, services: Services) -> None:
        self.real = real
        self.stdin, self.stdout, self.stderr = _Counted(real.stdin), _Pipe(), _Pipe()
        self.never_exits = False
        self.ended = asyncio.Event()
        """Set once its driver has ended it."""
        services.spawn(self._relay_stdout(tap))
        services.spawn(self._relay_stderr())

    async def wait(self) -> int:
        status = await self.real.wait()
        await self._linger()
        return status

    async def end(self, grace: float = 2.0) -> None:
        self.ended.set()
        await self.real.end(grace)

    async def _linger(self) -> None:
        if self.never_exits:
            await self.ended.wait()

    async def _relay_stdout(self, tap: Wiretap) -> None:
        lines = BufferedByteReceiveStream(self.real.stdout)
        with suppress(anyio.IncompleteRead, *_GONE):
            while True:
                line = await lines.receive_until(b"\n", limits.PROTOCOL_LINE_BYTES)
                line = tap.tamper(self, line + b"\n")
                # As with real pipes, a process whose stderr is not read gets no further.
                await self.stderr.drained.wait()
                self.stdout.put(line)
        self.stdout.put(lines.buffer)
        await self._linger()
        await self.stdout.aclose()

    async def _relay_stderr(self) -> None:
        with suppress(*_GONE):
            async for chunk in self.real.stderr:
                self.stderr.put(chunk)
        await self._linger()
        await self.stderr.aclose()


class _TappedMachine(Machine):
    def __init__(self, real: Machine, tap: Wiretap, services: Services) -> None:
        self._real, self._tap, self._services = real, tap, services
        self.home, self.variables = real.home, real.variables
        self.run_folder, self.can_fence = real.run_folder, real.can_fence

    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        fence: Fence | None = None,
    ) -> Process:
        process = await self._real.start(argv, cwd=cwd, variables=variables, fence=fence)
        if fence is None:
            return process
        self._tap.processes.append(TappedProcess(process, self._tap, self._services))
        return self._tap.processes[-1]

    async def which(self, program: str) -> str | None:
        return await self._real.which(program)

    async def read(self, path: str) -> bytes:
        return await self._real.read(path)

    async def write(self, path: str, data: bytes, *, executable: bool = False) -> None:
        await self._real.write(path, data, executable=executable)

    async def make_folder(self, path: str) -> None:
        await self._real.make_folder(path)

    async def resources(self) -> Resources:
        return await self._real.resources()


class _TappedKind(EnvKind):
    def __init__(self, spec: EnvKindSpec, tap: Wiretap, services: Services) -> None:
        super().__init__(services)
        self._real = implementation_of(spec.name, spec.implementation)(services)
        self._tap = tap

    async def open(self, request: EnvRequest) -> Workspace:
        real = await self._real.open(request)
        return replace(real, machine=_TappedMachine(real.machine, self._tap, self.services))

    async def aclose(self, *, finished: bool) -> None:
        self._tap.abandoned += [one for one in self._tap.processes if not one.ended.is_set()]
        await self._real.aclose(finished=finished)

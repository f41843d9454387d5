"""Inject faults that a real CLI cannot be made to show, between its pipes and its driver."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from anyio import IncompleteRead
from anyio.abc import ByteSendStream
from anyio.streams.buffered import BufferedByteReceiveStream

from hmz.plugins import Fence, Machine, Process, Services, limits
from hmz_testkit.conformance._machine_proxy import STREAM_CLOSED, MachineProxy, Pipe

_LENGTH_HEADER = b"Content-Length:"


@dataclass
class Wiretap:
    """Intercepts the stdout of every fenced process.

    Attributes:
        tamper: Takes the process and one line, and returns the bytes that the driver gets. A
            message that comes with a `Content-Length` header is passed as a line too.
        processes: Every intercepted process, in the order they started.
        abandoned: The processes that their driver had not ended when the machine was closed.
    """

    tamper: Callable[["TappedProcess", bytes], bytes] = lambda process, line: line
    processes: list["TappedProcess"] = field(default_factory=list)
    abandoned: list["TappedProcess"] = field(default_factory=list)

    def wrap(self, machine: Machine, services: Services) -> Machine:
        return _TappedMachine(machine, services, self)

    def note_abandoned(self) -> None:
        self.abandoned += [process for process in self.processes if not process.ended.is_set()]


class _CountingStream(ByteSendStream):
    def __init__(self, stream: ByteSendStream) -> None:
        self.sends = 0
        self._stream = stream

    async def send(self, item: bytes) -> None:
        self.sends += 1
        await self._stream.send(item)

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Stdout(Pipe):
    """Gives each line that is put a `Content-Length` header, once the CLI has sent one."""

    has_headers = False

    def put(self, data: bytes) -> None:
        if self.has_headers:
            lines = data.splitlines(keepends=True)
            data = b"".join(b"%s %d\r\n\r\n%s" % (_LENGTH_HEADER, len(one), one) for one in lines)
        super().put(data)


class TappedProcess(Process):
    """A real process behind a wiretap. `stdout.put` and `stderr.put` inject output."""

    stdin: _CountingStream
    stdout: _Stdout
    stderr: Pipe

    def __init__(self, real: Process, tap: Wiretap, services: Services) -> None:
        self.real = real
        self.stdin, self.stdout, self.stderr = _CountingStream(real.stdin), _Stdout(), Pipe()
        self.never_exits = False
        """Set this to make the process look alive until its driver ends it."""
        self.ended = asyncio.Event()
        """Set once its driver has ended it."""
        services.spawn(self._relay_stdout(tap))
        services.spawn(self._relay_stderr())

    async def wait(self) -> int:
        status = await self.real.wait()
        await self._delay_exit()
        return status

    async def end(self, grace: float = 2.0) -> None:
        self.ended.set()
        await self.real.end(grace)

    async def _delay_exit(self) -> None:
        if self.never_exits:
            await self.ended.wait()

    async def _read_messages(self) -> AsyncIterator[bytes]:
        stream = BufferedByteReceiveStream(self.real.stdout)
        with suppress(IncompleteRead, *STREAM_CLOSED):
            while True:
                line = await stream.receive_until(b"\n", limits.PROTOCOL_LINE_BYTES)
                if line.startswith(_LENGTH_HEADER):
                    self.stdout.has_headers = True
                    await stream.receive_until(b"\n", limits.PROTOCOL_LINE_BYTES)
                    line = await stream.receive_exactly(int(line.removeprefix(_LENGTH_HEADER)))
                yield line + b"\n"
        if stream.buffer:
            yield stream.buffer

    async def _relay_stdout(self, tap: Wiretap) -> None:
        async for line in self._read_messages():
            output = tap.tamper(self, line) if line.endswith(b"\n") else line
            # As with real pipes, a process blocks while its stderr is not being read.
            await self.stderr.drained.wait()
            self.stdout.put(output)
        await self._delay_exit()
        self.stdout.close()

    async def _relay_stderr(self) -> None:
        with suppress(*STREAM_CLOSED):
            async for chunk in self.real.stderr:
                self.stderr.put(chunk)
        await self._delay_exit()
        self.stderr.close()


class _TappedMachine(MachineProxy):
    def __init__(self, real: Machine, services: Services, tap: Wiretap) -> None:
        super().__init__(real, services)
        self._tap = tap

    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        fence: Fence | None = None,
    ) -> Process:
        process = await self.real.start(argv, cwd=cwd, variables=variables, fence=fence)
        if fence is None:
            return process
        tapped = TappedProcess(process, self._tap, self.services)
        self._tap.processes.append(tapped)
        return tapped

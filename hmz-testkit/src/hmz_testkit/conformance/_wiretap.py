"""Inject faults that a real CLI cannot be made to show, between its pipes and its driver."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from anyio.abc import ByteSendStream

from hmz.plugins import Fence, Machine, Process, Services
from hmz_testkit.conformance._machine_proxy import STREAM_CLOSED, MachineProxy, Pipe, read_lines


@dataclass
class Wiretap:
    """Intercepts the stdout of every fenced process.

    Attributes:
        tamper: Takes the process and one line, and returns the bytes that the driver gets.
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


class TappedProcess(Process):
    """A real process behind a wiretap. `stdout.put` and `stderr.put` inject output."""

    stdin: _CountingStream
    stdout: Pipe
    stderr: Pipe

    def __init__(self, real: Process, tap: Wiretap, services: Services) -> None:
        self.real = real
        self.stdin, self.stdout, self.stderr = _CountingStream(real.stdin), Pipe(), Pipe()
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

    async def _relay_stdout(self, tap: Wiretap) -> None:
        async for line in read_lines(self.real.stdout):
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

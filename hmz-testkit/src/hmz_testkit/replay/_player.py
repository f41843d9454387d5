"""Play a recording to a driver, and check what the driver sends against it."""

import asyncio
import difflib
import json
import signal
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from hmz.plugins import Fence, Json, Machine, Process, Services
from hmz_testkit.conformance._machine_proxy import MachineProxy, Pipe
from hmz_testkit.replay._placeholders import Placeholders
from hmz_testkit.replay._recording import Entry, ObservedStdin, describe_start, encode_line


class ReplayMismatch(AssertionError):
    """The driver sent something other than what the recording holds, or left something out."""


class Player:
    """Plays one run.

    Output is delivered as soon as the driver has sent everything that was recorded before it.
    For each process, the driver must send the recorded entries, in order, and nothing else.
    At the first mismatch every process exits, so that the run ends instead of hanging.
    """

    def __init__(self, entries: list[Entry], placeholders: Placeholders, timeout: float) -> None:
        self.mismatch: str | None = None
        self._pending = list(entries)
        self._placeholders = placeholders
        self._timeout = timeout
        self._timer: asyncio.TimerHandle | None = None
        self._processes: list[_ReplayedProcess] = []

    def wrap(self, machine: Machine, services: Services) -> Machine:
        return _ReplayMachine(machine, services, self)

    def start(self, description: Json) -> Process:
        number = len(self._processes) + 1
        process = _ReplayedProcess(partial(self._check, number))
        self._processes.append(process)
        self._check(number, "start", description)
        return process

    def finish(self) -> None:
        """Note a mismatch if the driver has not sent the whole recording."""
        self.cancel_timeout()
        if self._pending:
            self._fail_unsent()

    def cancel_timeout(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _check(self, process: int, kind: str, data: Any) -> None:
        sent = Entry(process, kind, self._placeholders.mask(data, from_driver=True))
        unsent = (entry for entry in self._pending if entry.is_from_driver)
        expected = next((entry for entry in unsent if entry.process == process), None)
        if self.mismatch or expected is None or _format(sent) != _format(expected):
            self._fail(_describe_difference(expected, sent))
        else:
            self._pending.remove(expected)
            self._deliver_output()

    def _deliver_output(self) -> None:
        while self._pending and not self._pending[0].is_from_driver:
            entry = self._pending.pop(0)
            process = self._processes[entry.process - 1]
            if entry.kind == "exit":
                process.exit(entry.data)
            else:
                process.stdout.put(encode_line(self._placeholders.fill(entry.data)))
        self.cancel_timeout()
        # Also with nothing pending: a driver may be waiting for output that will never come.
        self._timer = asyncio.get_running_loop().call_later(self._timeout, self._fail_unsent)

    def _fail_unsent(self) -> None:
        if self._pending:
            self._fail(f"the driver did not send:\n{_format(self._pending[0])}")
        else:
            self._fail("the recording is over, but the run has not ended")

    def _fail(self, mismatch: str) -> None:
        self.mismatch = self.mismatch or mismatch
        for process in self._processes:
            process.exit(-signal.SIGKILL)


class _ReplayMachine(MachineProxy):
    """Starts no process. Files are read and written on the real machine."""

    def __init__(self, real: Machine, services: Services, player: Player) -> None:
        super().__init__(real, services)
        self.can_fence = True
        self._player = player

    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        fence: Fence | None = None,
    ) -> Process:
        return self._player.start(describe_start(argv, cwd, variables, fence))

    async def which(self, program: str) -> str | None:
        return f"/replayed/{program}"


class _ReplayedProcess(Process):
    stdin: ObservedStdin
    stdout: Pipe
    stderr: Pipe

    def __init__(self, check: Callable[[str, Any], None]) -> None:
        self.stdin, self.stdout, self.stderr = ObservedStdin(check), Pipe(), Pipe()
        self._status: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    def exit(self, status: int) -> None:
        if not self._status.done():
            self._status.set_result(status)
            self.stdout.close()
            self.stderr.close()

    async def wait(self) -> int:
        return await asyncio.shield(self._status)

    async def end(self, grace: float = 2.0) -> None:
        self.stdin.report_close()
        self.exit(-signal.SIGTERM)


def _format(entry: Entry) -> str:
    data = json.dumps(entry.data, indent=2, sort_keys=True)
    return f"process {entry.process}, {entry.kind}: {data}"


def _describe_difference(expected: Entry | None, sent: Entry) -> str:
    if expected is None:
        return f"the driver sent more than was recorded:\n{_format(sent)}"
    before, after = _format(expected).splitlines(), _format(sent).splitlines()
    diff = difflib.unified_diff(before, after, "recorded", "sent", n=8, lineterm="")
    return "the driver sent something else:\n" + "\n".join(diff)

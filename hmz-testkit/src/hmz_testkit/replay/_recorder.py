"""Record the traffic between a driver and the real processes that it starts."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from hmz.flows import EnvError
from hmz.plugins import Fence, Machine, Process, Services
from hmz_testkit.conformance._machine_proxy import MachineProxy, Pipe, read_lines
from hmz_testkit.replay._placeholders import Placeholders
from hmz_testkit.replay._recording import Entry, ObservedStdin, decode_line, describe_start


class Recorder:
    """Collects the entries of one run, without the JSON keys in `omit` in the CLI's output."""

    def __init__(self, placeholders: Placeholders, omit: Collection[str]) -> None:
        self.entries: list[Entry] = []
        self._placeholders = placeholders
        self._omit = omit

    def wrap(self, machine: Machine, services: Services) -> Machine:
        return _RecordingMachine(machine, services, self)

    def add(self, process: int, kind: str, data: Any) -> None:
        entry = Entry(process, kind, _without(self._omit, data) if kind == "stdout" else data)
        masked = self._placeholders.mask(entry.data, from_driver=entry.is_from_driver)
        self.entries.append(entry._replace(data=masked))


class _RecordingMachine(MachineProxy):
    def __init__(self, real: Machine, services: Services, recorder: Recorder) -> None:
        super().__init__(real, services)
        self._recorder = recorder
        self._numbers = itertools.count(1)

    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: str,
        variables: Mapping[str, str | None] | None = None,
        fence: Fence | None = None,
    ) -> Process:
        record = partial(self._recorder.add, next(self._numbers))
        record("start", describe_start(argv, cwd, variables, fence))
        real = await self.real.start(argv, cwd=cwd, variables=variables, fence=fence)
        return _RecordedProcess(real, record, self.services)


class _RecordedProcess(Process):
    stdin: ObservedStdin
    stdout: Pipe

    def __init__(
        self, real: Process, record: Callable[[str, Any], None], services: Services
    ) -> None:
        self._real, self._record = real, record
        self.stdin, self.stdout = ObservedStdin(record, real.stdin), Pipe()
        self.stderr = real.stderr
        services.spawn(self._relay_stdout())

    async def wait(self) -> int:
        return await self._real.wait()

    async def end(self, grace: float = 2.0) -> None:
        self.stdin.report_close()
        await self._real.end(grace)

    async def _relay_stdout(self) -> None:
        async for line in read_lines(self._real.stdout):
            self._record("stdout", decode_line(line))
            self.stdout.put(line)
        self.stdout.close()
        with suppress(EnvError):  # The run has ended, and closed the machine.
            self._record("exit", await self._real.wait())


def _without(keys: Collection[str], data: Any) -> Any:
    match data:
        case dict():
            return {key: _without(keys, value) for key, value in data.items() if key not in keys}
        case list():
            return [_without(keys, item) for item in data]
    return data

"""`ReplayHarness`: a `DriverHarness` whose CLI is a recording."""

from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from hmz.plugins import Machine, Services
from hmz_testkit.conformance._cli import CliUnderTest
from hmz_testkit.conformance._harness import DriverHarness
from hmz_testkit.conformance._machine_proxy import proxy_default_env
from hmz_testkit.replay._placeholders import Placeholders
from hmz_testkit.replay._player import Player, ReplayMismatch
from hmz_testkit.replay._recorder import Recorder
from hmz_testkit.replay._recording import load, save
from hmz_testkit.sealed import Sealed


class ReplayHarness(DriverHarness):
    """Runs a driver against a recording of its CLI, or makes that recording.

    In replay no process is started and the model gets no request, so assert on answers, events
    and hook calls: not on `model`, or on files that the agent would have written. Leaving a
    `running()` block raises `ReplayMismatch` if the driver departed from the recording.

    Args:
        cli: The CLI under test.
        sealed: The sealed environment.
        path: The recording's file. It holds all the runs of this harness.
        record: Run the real CLI and write the file, instead of replaying it.
        omit: JSON keys to leave out of the CLI's recorded output, at any depth. Use it for what
            is large or not yours to publish, such as the vendor's prompts.
        timeout: How many seconds replay waits for the driver's next message.

    Raises:
        FileNotFoundError: There is no recording to replay.
    """

    def __init__(
        self,
        cli: CliUnderTest,
        sealed: Sealed,
        path: Path,
        *,
        record: bool = False,
        omit: Collection[str] = (),
        timeout: float = 30,
    ) -> None:
        if not record and not path.exists():
            raise FileNotFoundError(f"there is no recording {path}: run pytest with --hmz-record")
        self._path, self._record, self._omit, self._timeout = path, record, omit, timeout
        self._runs = [] if record else load(path)
        self._placeholders = _placeholders_of(sealed)
        self._current: Recorder | Player
        super().__init__(cli, sealed)
        proxy_default_env(self._hmz, self._wrap)

    def _wrap(self, machine: Machine, services: Services) -> Machine:
        self._placeholders.define("<run-folder>", machine.run_folder)
        return self._current.wrap(machine, services)

    def _require_program(self) -> None:
        if self._record:
            super()._require_program()

    def _check_billed_tokens(self, billed: int, *, exact: bool) -> None:
        if self._record:
            super()._check_billed_tokens(billed, exact=exact)

    def _watch_processes(self) -> AbstractAsyncContextManager[object]:
        return self._recording() if self._record else self._replaying()

    @asynccontextmanager
    async def _recording(self) -> AsyncIterator[None]:
        self._current = recorder = Recorder(self._placeholders, self._omit)
        self._runs.append(recorder.entries)
        try:
            async with super()._watch_processes():
                yield
        finally:
            save(self._path, self._runs)

    @asynccontextmanager
    async def _replaying(self) -> AsyncIterator[None]:
        entries = self._runs.pop(0) if self._runs else []
        self._current = player = Player(entries, self._placeholders, self._timeout)
        try:
            yield
            player.finish()
        finally:
            player.cancel_timeout()
            # This replaces the run's own error, which only says that the CLI exited.
            if player.mismatch:
                raise ReplayMismatch(
                    f"{self._path.name}: {player.mismatch}\n"
                    "If the change is intended, run pytest with --hmz-record."
                )


def _placeholders_of(sealed: Sealed) -> Placeholders:
    placeholders = Placeholders()
    placeholders.define("<project>", str(sealed.project))
    placeholders.define("<home>", str(sealed.home))
    placeholders.define("<root>", str(sealed.root))
    placeholders.define("<root-name>", sealed.root.name)
    placeholders.define("<model-url>", sealed.model.url)
    return placeholders

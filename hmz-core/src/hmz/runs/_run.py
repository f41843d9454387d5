"""A run as its starter holds it: start it, stop it, and learn how it ended."""

import asyncio
import contextvars
import os
import signal
import sys
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from hmz.engine import Ledger, describe, status_of
from hmz.flows import (
    FlowCancelled,
    FlowException,
    FlowRuntimeError,
    RecordError,
    SessionError,
    Usage,
)
from hmz.flows._runtime import current
from hmz.plugins import events, run_shielded
from hmz.runs._blocking import can_handle_signals, run_to_end
from hmz.runs._history import new_run_id
from hmz.runs._launch import Launch, as_json
from hmz.runs._performance import Performance
from hmz.runs._rehearsal import RehearsedPerformance
from hmz.runs._services import Installation
from hmz.runs._stream import Stream

_EXIT_STATUSES = {"done": 0, "failed": 1, "refused": 2, "spent": 3, "stopped": 128 + signal.SIGINT}
_RETURNED_FALSE = 4


class Run:
    """One run of a flow. Nothing happens until it is awaited, or `run` is called, once."""

    def __init__(self, launch: Launch, installation: Installation) -> None:
        self.status: events.Status | None = None
        """None until it has ended."""
        self.result: Any = None
        self.error: BaseException | None = None
        self._launch = launch
        self._installation = installation
        self._new_id = new_run_id()
        self._stream: Stream | None = None
        self._performance: Performance | None = None
        self._task: asyncio.Task[Any] | None = None
        self._stopped_by: Exception | None = None
        self._signal: int | None = None

    @property
    def id(self) -> str:
        """A resumed run takes its old id once it has found its record."""
        return self._stream.run if self._stream else self._new_id

    @property
    def usage(self) -> Usage:
        """What has been spent so far, over all the run's resumptions."""
        return self._ledger.usage

    @property
    def _ledger(self) -> Ledger:
        return self._performance.ledger if self._performance else Ledger.blank()

    @property
    def exit_status(self) -> int | None:
        """What `hmz exec` exits with for this ending."""
        if self.status == "stopped" and self._signal:
            return 128 + self._signal
        if self.status == "done" and self.result is False:
            return _RETURNED_FALSE
        return _EXIT_STATUSES.get(self.status or "")

    def run(self) -> Any:
        """Block until the run ends, and give what the flow returned or raise what it raised.

        On the main thread, SIGINT, SIGTERM and SIGHUP stop the run, and are then raised as
        `KeyboardInterrupt` or `SystemExit`. A second SIGINT or SIGTERM ends the process at once.
        """
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise FlowRuntimeError("an event loop is running here: `await` the run instead")
        run_to_end(self._perform(owns_signals=can_handle_signals()), self._on_signal)
        if self.status == "stopped" and self._signal:
            raise (
                KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(self.exit_status)
            )
        return self._outcome()

    def __await__(self) -> Generator[Any, None, Any]:
        """As `run`, with signals left alone. Cancelling it stops the run and waits for that."""
        yield from self._perform(owns_signals=False).__await__()
        return self._outcome()

    def stop(self) -> None:
        """Have the flow unwind, so that the run raises `FlowCancelled`. Safe from any thread."""
        self._stop(FlowCancelled("the run was stopped"))

    async def steer(self, session: int, prompt: str, *, queued: bool = True) -> None:
        """Type into the turn under way in a session, numbered as its events have it.

        Raises `SessionError` if there is none, and `UnsupportedOperation` if its CLI cannot.
        """
        engine = self._performance and self._performance.engine
        if not engine or session not in engine.sessions:
            raise SessionError("there is no turn to steer: that session has ended")
        await engine.sessions[session].steer(prompt, queued)

    def _outcome(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.result

    async def _perform(self, *, owns_signals: bool) -> None:
        if self._stream is not None:
            raise FlowRuntimeError("a run runs once: make another with `Hmz().run`")
        stream = self._stream = Stream(self._new_id, self._stop)
        for observer in self._launch.observers:
            stream.observe(observer, "an observer")
        performance = self._performance = self._make_performance(stream, owns_signals)
        context = contextvars.copy_context()
        context.run(current.set, None)
        self._task = asyncio.create_task(performance.perform(), context=context)
        if self._stopped_by:
            self._task.cancel()
        try:
            await asyncio.wait(
                [self._task, performance.abandoned], return_when=asyncio.FIRST_COMPLETED
            )
        except asyncio.CancelledError:
            self.stop()
            raise
        finally:
            await run_shielded(self._wind_up(performance, self._task))

    def _make_performance(self, stream: Stream, owns_signals: bool) -> Performance:
        parts = self._launch, self._installation, stream
        if rehearsal := self._launch.rehearsal:
            return RehearsedPerformance(rehearsal, *parts)
        from hmz.runs._real import RealPerformance

        return RealPerformance(None if owns_signals else self.stop, *parts)

    async def _wind_up(self, performance: Performance, task: asyncio.Task[Any]) -> None:
        await asyncio.wait([task, performance.abandoned], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            self.error = performance.abandoned.result()
        elif task.cancelled():
            self.error = self._stopped_by or FlowCancelled("the flow was cancelled")
        elif (error := task.exception()) is not None:
            self.error = error
        else:
            self.result = task.result()
        # Whatever the flow made of it, a run with holes in its record did not go well.
        if isinstance(self._stopped_by, RecordError):
            self.error = self._stopped_by
        status = status_of(self.error)
        if (
            status == "failed"
            and not performance.has_begun
            and isinstance(self.error, FlowException)
        ):
            status = "refused"
        try:
            await performance.aclose(finished=status == "done")
        finally:
            self._end(status)

    def _end(self, status: events.Status) -> None:
        self.status = status
        if self._stream is not None:
            ended = events.RunEnded(
                status=status,
                result=as_json(self.result),
                error=describe(self.error),
                usage=self._ledger.usage_json(),
            )
            self._stream.close(ended)

    def _stop(self, reason: Exception) -> None:
        self._stopped_by = self._stopped_by or reason
        if self._task is not None:
            with suppress(RuntimeError):
                self._task.get_loop().call_soon_threadsafe(
                    self._unwind, self._task, self._stopped_by
                )

    def _unwind(self, task: asyncio.Task[Any], reason: Exception) -> None:
        performance = self._performance
        if performance and performance.call and performance.has_begun:
            performance.call.stop(reason)
        elif not task.cancelling():
            task.cancel()

    def _on_signal(self, number: int) -> None:
        if self._signal is None:
            self._signal = number
            self._stop(FlowCancelled(f"the run was stopped by {signal.Signals(number).name}"))
        # A terminal that closes may hang up more than once.
        elif number != signal.SIGHUP:
            # Each machine's watchdog ends what is still running.
            try:
                self.error = self._stopped_by
                self._end(self.status or "stopped")
                sys.stdout.flush()
            finally:
                os._exit(128 + number)

"""The handle on a run: start it, stop it, and read how it ended."""

import asyncio
import contextvars
import logging
import os
import signal
import sys
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import Any, NoReturn

from hmz._utils.tasks import run_shielded
from hmz.engine import Ledger, describe, status_of, traceback_of
from hmz.flows import (
    FlowCancelled,
    FlowException,
    FlowRuntimeError,
    RecordError,
    Usage,
)
from hmz.flows._runtime import current
from hmz.plugins import events, is_process_marked
from hmz.records import new_run_id, to_jsonable
from hmz.runs._dependencies import RunDependencies
from hmz.runs._event_bus import EventBus
from hmz.runs._execution import Execution
from hmz.runs._installation import Installation
from hmz.runs._request import RunRequest
from hmz.runs._signals import StopSignals, can_handle_signals, run_with_signals
from hmz.runs._steering import steer
from hmz.runs._watchdog import Watchdog

logger = logging.getLogger("hmz.run")

_EXIT_STATUSES = {"done": 0, "failed": 1, "refused": 2, "spent": 3, "stopped": 128 + signal.SIGINT}
_RETURNED_FALSE = 4


def exit_status_of(status: events.Status, result: object) -> int:
    """Return what `hmz exec` exits with, unless a signal stopped the run."""
    return _RETURNED_FALSE if status == "done" and result is False else _EXIT_STATUSES[status]


class Run:
    """One run of a flow, from `Hmz.run`. Start it once, by awaiting it or by calling `run`.

    Attributes:
        status: How it ended, or None until then.
        result: What the flow returned.
        error: What the run raised, if anything.
    """

    def __init__(
        self,
        request: RunRequest,
        installation: Installation,
        dependencies: Callable[[], RunDependencies],
    ) -> None:
        self.status: events.Status | None = None
        self.result: Any = None
        self.error: BaseException | None = None
        self._request = request
        self._installation = installation
        self._dependencies = dependencies
        self._new_id = new_run_id()
        self._bus: EventBus | None = None
        self._execution: Execution | None = None
        self._task: asyncio.Task[Any] | None = None
        self._stop_reason: Exception | None = None
        self._signals = StopSignals(self._on_signal)
        self._signal: int | None = None
        self._has_handled_signal = False
        self._handles_signals = self._is_detached = False

    @property
    def id(self) -> str:
        """The run's id. A resumed run takes its old one once it has found its record."""
        return self._bus.run if self._bus else self._new_id

    @property
    def usage(self) -> Usage:
        """What has been spent so far, including before the run was resumed."""
        return self._ledger.usage

    @property
    def artifacts(self) -> dict[str, Any]:
        """What its flows have given `ctx.artifact` and, once it has ended, the `work` it kept."""
        return dict(self._execution.artifacts.values) if self._execution else {}

    @property
    def late_notices(self) -> list[str]:
        """What plugins said after the last event, such as that a notification was not sent."""
        return list(self._bus.late_notices) if self._bus else []

    @property
    def exit_status(self) -> int | None:
        """The status that `hmz exec` would exit with, or None until the run has ended."""
        if self.status == "stopped" and self._signal:
            return 128 + self._signal
        return self.status and exit_status_of(self.status, self.result)

    def run(self) -> Any:
        """Block until the run ends. Return what the flow returned, or raise what it raised.

        On the main thread, SIGINT, SIGTERM and SIGHUP stop the run, and are then raised as
        `KeyboardInterrupt` or `SystemExit`. A second SIGINT or SIGTERM ends the process at once.

        Raises:
            FlowRuntimeError: This thread has a running event loop, or the run was started before.
        """
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise FlowRuntimeError("an event loop is running here: `await` the run instead")
        run_with_signals(
            self._supervise(handles_signals=can_handle_signals()),
            self._signals,
            is_abandoned=lambda: bool(self._execution and self._execution.abandoned.done()),
        )
        if self.status == "stopped" and self._signal:
            raise (
                KeyboardInterrupt if self._signal == signal.SIGINT else SystemExit(self.exit_status)
            )
        return self._outcome()

    def __await__(self) -> Generator[Any, None, Any]:
        """Like `run`, without signal handling. Cancelling it stops the run, and waits."""
        yield from self._supervise(handles_signals=False).__await__()
        return self._outcome()

    def stop(self) -> None:
        """Cancel the flow, so that the run raises `FlowCancelled`. Safe from any thread."""
        self._stop(FlowCancelled("the run was stopped"))

    async def steer(self, session: int, prompt: str, *, queued: bool = True) -> None:
        """Send a prompt into the turn that a session is taking.

        Args:
            session: The session's number in events.
            prompt: The text to send.
            queued: If False, interrupt the agent first.

        Raises:
            SessionError: The session has no turn running.
            UnsupportedOperation: Its CLI cannot be steered.
        """
        engine = self._execution.engine if self._execution else None
        await steer(engine, session, prompt, queued=queued)

    def detach(self) -> None:
        """Continue unattended: questions wait for a `RunControl`, and the cost gets a ceiling.

        The run stays in this process. Call this before it starts, or on its event loop.

        Raises:
            RecordError: The run has no socket, so nobody could answer.
        """
        if self._execution and self._execution.engine:
            self._execution.detach()
        elif self._execution:
            raise FlowRuntimeError("the run is still starting: detach it in a moment")
        self._is_detached = True

    @property
    def _ledger(self) -> Ledger:
        return self._execution.ledger if self._execution else Ledger.blank()

    def _outcome(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.result

    async def _supervise(self, *, handles_signals: bool) -> None:
        """Execute in another task, so that cleanup happens even if the flow never returns."""
        if self._bus is not None:
            raise FlowRuntimeError("a run can be started only once: make another with `Hmz().run`")
        bus = self._bus = EventBus(self._new_id, on_record_error=self._stop)
        bus.subscribe(dict.fromkeys(self._request.observers, "an observer"))
        stop = None if handles_signals else self.stop
        execution = Execution(self._request, self._installation, self._dependencies, bus, stop)
        execution.questions.is_detached = self._is_detached
        self._execution, self._handles_signals = execution, handles_signals
        # A run that a flow starts is not a call of that flow.
        context = contextvars.copy_context()
        context.run(current.set, None)
        task = self._task = asyncio.create_task(execution.execute(), context=context)
        if self._stop_reason:
            task.cancel()
        watchdog = Watchdog(
            execution, bus, poll_stop_requests=self._poll_stop_requests, give_up=self._give_up
        )
        try:
            await asyncio.wait([task, execution.abandoned], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.stop()
            raise
        finally:
            with closing(watchdog):
                ending = asyncio.create_task(self._close(execution, task), context=context)
                await run_shielded(ending)

    async def _close(self, execution: Execution, task: asyncio.Task[Any]) -> None:
        await asyncio.wait([task, execution.abandoned], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            self.error = execution.abandoned.result()
        elif task.cancelled():
            self.error = self._stop_reason or FlowCancelled("the flow was cancelled")
        elif (error := task.exception()) is not None:
            self.error = error
        else:
            self.result = task.result()
        # A run with gaps in its record has failed, even if the flow caught the error.
        if isinstance(self._stop_reason, RecordError):
            self.error = self._stop_reason
        status = status_of(self.error)
        if status == "failed" and not execution.has_begun and isinstance(self.error, FlowException):
            status = "refused"
        logger.debug("ending with status %s", status, exc_info=self.error)
        with execution.log:
            try:
                is_done = status == "done"
                await execution.aclose(
                    finished=is_done, passed=is_done and self.result is not False
                )
            finally:
                self._end(status)
            await execution.close_observers()

    def _end(self, status: events.Status) -> None:
        self.status = status
        if self._execution and self._execution.has_begun:
            self._ledger.restate(self.error)
        if self._bus is not None:
            ended = events.RunEnded(
                status=status,
                result=to_jsonable(self.result),
                error=describe(self.error),
                usage=self._ledger.usage_json(),
                artifacts=self.artifacts,
                priced=self._ledger.is_priced,
                traceback=traceback_of(self.error) if status == "failed" else None,
                exit_status=self.exit_status,
                refusing_limits=self._ledger.refusing_limits,
            )
            self._bus.close(ended)

    def _stop(self, reason: Exception) -> None:
        self._stop_reason = self._stop_reason or reason
        with suppress(RuntimeError):  # The loop has closed.
            if self._execution and self._execution.call and self._execution.has_begun:
                self._execution.call.stop(self._stop_reason)
            elif self._task is not None:
                loop = self._task.get_loop()
                loop.call_soon_threadsafe(self._cancel, self._task, self._stop_reason)

    def _cancel(self, task: asyncio.Task[Any], reason: Exception) -> None:
        execution = self._execution
        if execution and execution.call and execution.has_begun:
            execution.call.stop(reason)
        elif not task.cancelling():
            task.cancel()

    def _stop_by_signal(self, number: int) -> None:
        self._signal = self._signal or number
        if self._execution and self._execution.pid_file:
            self._execution.pid_file.note_stop_signal()
        self._stop(FlowCancelled(f"the run was stopped by {signal.Signals(number).name}"))

    def _on_signal(self, number: int) -> None:
        if not self._has_handled_signal:
            self._has_handled_signal = True
            self._stop_by_signal(number)
        # A closing terminal may send SIGHUP more than once.
        elif number != signal.SIGHUP:
            self.error = self._stop_reason
            self._exit_now(self.status or "stopped", 128 + number)

    def _poll_stop_requests(self) -> None:
        if number := self._signals.poll():
            self._stop_by_signal(number)
        pid_file = self._execution and self._execution.pid_file
        if pid_file and not self._signal and pid_file.is_stop_requested:
            self.stop()

    def _give_up(self, reason: BaseException) -> None:
        """End the run from the watchdog's thread, since a flow is blocking the loop's."""
        assert self._bus is not None
        # A program that only embeds the run keeps its process, and the thread stays blocked.
        can_exit = self._handles_signals and (is_process_marked() or self._signal is not None)
        if can_exit:
            self._bus.notify_on_this_thread()
        text = "the flow is still blocked, so the run ends without it, and without cleaning up"
        self._bus.emit(events.Notice(text=text, level="warning"))
        self.error, self.status = reason, status_of(reason)
        if can_exit:
            self._exit_now(self.status, self.exit_status or 1)
        self._end(self.status)

    def _exit_now(self, status: events.Status, exit_status: int) -> NoReturn:
        """Exit without cleanup. Each machine's supervisor ends what is still running."""
        try:
            self._end(status)
            if self._execution and self._execution.pid_file:
                self._execution.pid_file.remove()
            sys.stdout.flush()
        finally:
            os._exit(exit_status)

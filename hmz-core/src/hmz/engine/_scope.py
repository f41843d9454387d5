"""The lifetime of one flow call: what it owns, whether it may take turns, and stopping it."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from hmz.engine._config import EngineConfig
from hmz.engine._ledger import Ledger
from hmz.engine._reporter import Reporter
from hmz.engine._workdirs import CallWorkdirs
from hmz.flows import BudgetExceeded, FlowCancelled

_T = TypeVar("_T")

_in_session_end_hook: ContextVar[bool] = ContextVar("hmz_in_session_end_hook", default=False)

# A refused turn waits this long, so a loop that catches the error cannot starve the event loop.
_REFUSAL_SECONDS = 0.01
# A stopped flow that is refused this often, for this long, is catching its cancellation too.
_MAX_REFUSALS, _MAX_REFUSAL_SECONDS = 10, 0.25
# Cancelling a flow ends the turns that it is awaiting. Any others are aborted after this long.
_ABORT_TURNS_SECONDS = 0.5


class AbortableTurn(Protocol):
    def abort(self, error: BaseException) -> None: ...


class OwnedSession(Protocol):
    @property
    def turn(self) -> AbortableTurn | None: ...
    def close_soon(self) -> asyncio.Task[None] | None: ...


class CallScope:
    """The part of a flow call that its agents, sessions and environments depend on.

    `number`, `key`, `ledger` and `workdirs` are final once the call's checks have passed.
    """

    workdirs: CallWorkdirs

    def __init__(
        self,
        label: str,
        parent: CallScope | None,
        *,
        ledger: Ledger,
        can_resume: bool,
        config: EngineConfig,
        reporter: Reporter,
        abandoned: asyncio.Future[BaseException],
    ) -> None:
        self.label = label
        """The call's name in messages."""
        self.number = 0
        self.key = "root"
        """Identifies the call across resumptions."""
        self.ledger = ledger
        self.can_resume = can_resume
        self.sessions: set[OwnedSession] = set()
        self.cleanups: list[Callable[[], Awaitable[None]]] = []
        self.end_hook_error: BaseException | None = None
        """The first error from a session-end hook. The call raises it after its flow returns."""
        self.loop = asyncio.get_running_loop()
        """An abandoned flow can still run as it is garbage-collected, when no loop is running."""
        self._parent = parent
        self._config = config
        self._reporter = reporter
        self._abandoned = abandoned
        self._children: set[CallScope] = set()
        self._task: asyncio.Task[Any] | None = None
        """The task that is running the flow's function, until that returns."""
        self._end_hook_timeouts: set[asyncio.Timeout] = set()
        self._unwind_timer: asyncio.TimerHandle | None = None
        self._stop_reason: BaseException | None = None
        self._stopped_at = math.inf
        self._is_stop_hard = False
        self._has_cancelled = False
        self._interrupted: set[asyncio.Task[Any]] = set()
        self._has_returned = False
        self._ended = asyncio.Event()
        self._refusals = 0
        self._first_refusal_at = 0.0

    def begin(self) -> None:
        if self._parent is not None:
            self._parent._children.add(self)
        self.ledger.on_overrun = self.stop
        self.ledger.start_deadline_timer()

    def end(self) -> None:
        self.ledger.close()
        self._ended.set()
        if self._parent is not None:
            self._parent._children.discard(self)

    @property
    def is_over(self) -> bool:
        """Whether no more work may start. After the flow returns, only a session-end hook may."""
        return self._ended.is_set() or (self._has_returned and not _in_session_end_hook.get())

    @property
    def has_open_resources(self) -> bool:
        return bool(self._children or self.sessions or self.cleanups)

    async def run_flow(self, function: Callable[[], Awaitable[_T]]) -> _T:
        """Call the flow's function in a way that `stop` can cancel.

        After a hard stop, raise its reason even if the flow blocked past it or caught it.
        """
        task = self._task = asyncio.current_task()
        assert task is not None
        other_cancels = task.cancelling()
        try:
            result = await function()
        except asyncio.CancelledError:
            is_ours = self._has_cancelled or task in self._interrupted
            only_ours = task.cancelling() <= other_cancels + self._has_cancelled
            if self._stop_reason and is_ours and only_ours:
                raise self._stop_reason from None
            raise
        except (Exception, SystemExit) as error:
            # Show an error from the flow's cleanup. Any other came too late, or from the stop.
            is_from_cleanup = self._has_cancelled or task in self._interrupted
            if (reason := self.hard_stop_reason) and not (
                is_from_cleanup and isinstance(error, Exception)
            ):
                raise reason from None
            raise
        finally:
            self._has_returned, self._task = True, None
            if self._has_cancelled:
                task.uncancel()
            if self._unwind_timer is not None:
                self._unwind_timer.cancel()
        if reason := self.hard_stop_reason:
            raise reason
        return result

    def stop(self, reason: BaseException) -> None:
        """Cancel the flow where it waits, so that the call raises `reason`. Thread-safe."""
        is_first = self._stop_reason is None
        if is_first:
            self._stop_reason, self._stopped_at = reason, time.monotonic()
        self._is_stop_hard |= not isinstance(reason, BudgetExceeded)
        if is_first:
            self.loop.call_soon_threadsafe(self._cancel, reason)

    @property
    def hard_stop_reason(self) -> BaseException | None:
        """Why the call must end now, if it must: a stop or a hard deadline, not a spent budget."""
        if self._is_stop_hard:
            return self._stop_reason
        return self.ledger.missed_deadline(hard_only=True)

    # For a watchdog, which calls these from its own thread while the loop is blocked.

    @property
    def lineage(self) -> list[CallScope]:
        """The run's first call, and each one from there down to this one that has not ended."""
        if self._parent is None:
            return [self]
        return self._parent.lineage + ([] if self._ended.is_set() else [self])

    @property
    def has_turns(self) -> bool:
        return any(self._running_turns())

    def walk(self) -> Iterator[CallScope]:
        """Yield this call, and those that are running below it."""
        yield self
        for child in tuple(self._children):
            yield from child.walk()

    def stop_if_overdue(self) -> bool:
        """Do what the timer of a hard deadline would. Return True if the call must end now."""
        if reason := self.hard_stop_reason:
            self.stop(reason)
        return reason is not None

    def abandon_if_out_of_time(self, blocked_seconds: float) -> BaseException | None:
        """Abandon the run, and return the reason, if the flow has had its time to unwind."""
        unwind = self._config.unwind
        if self._abandoned.done():
            return self._abandoned.result()
        reason = self._stop_reason if time.monotonic() - self._stopped_at >= unwind else None
        if blocked_seconds >= unwind:
            reason = reason or self.ledger.missed_deadline(by=unwind)
        if reason is not None:
            self.stop(reason)
            self.loop.call_soon_threadsafe(self._unwind_timed_out, reason)
        return reason

    def needs_interrupt(self, task: asyncio.Task[Any]) -> bool:
        """Return True unless `task` may be cleaning up after it, or the flow, was cancelled."""
        is_unwinding = self._task is not None and (
            self._has_cancelled or self._task in self._interrupted
        )
        return not is_unwinding and task not in self._interrupted

    def note_interrupt(self, task: asyncio.Task[Any]) -> None:
        """Record that `CancelledError` is being raised in `task`, where it blocks."""
        self._interrupted.add(task)

    async def admit_turn(
        self, ledger: Ledger, before_refusing: Callable[[], None] | None = None
    ) -> None:
        """Return if a turn may start under `ledger`.

        A refusal takes time, and may never return, so `before_refusing` releases what is held.

        Raises:
            BudgetExceeded: The budget is spent.
            FlowCancelled: This call, or one above it, was stopped or has ended.
        """
        stopped: CallScope | None = self
        while stopped is not None and not (stopped._stop_reason or stopped.is_over):
            stopped = stopped._parent
        error: Exception | None = ledger.refuse_turn()
        if before_refusing and (error or stopped):
            before_refusing()
        if stopped is not None:
            await stopped._count_refusal()
            error = error or FlowCancelled(f"{stopped.label} was stopped, and takes no more turns")
        if error is not None:
            await asyncio.sleep(_REFUSAL_SECONDS)
            raise error

    async def block_if_abandoned(self) -> None:
        """Block forever once the run is abandoned, so a flow that ignores errors cannot spin."""
        if self._abandoned.done():
            await self.loop.create_future()

    async def run_end_hook(self, hook: Awaitable[object]) -> None:
        """Await a session-end hook, which may still take turns after the flow has returned."""
        _in_session_end_hook.set(True)
        timeout = asyncio.timeout(self._config.interrupt_grace if self._is_stopped() else None)
        try:
            async with timeout:
                self._end_hook_timeouts.add(timeout)
                await hook
        except Exception as error:
            cause = self._stop_reason if timeout.expired() else error
            self.end_hook_error = self.end_hook_error or cause
        finally:
            self._end_hook_timeouts.discard(timeout)

    async def close_resources(self) -> None:
        """Stop the calls that are still running, close the sessions, then run the cleanups."""
        for child in self._children:
            child.stop(FlowCancelled(f"{self.label}, which called {child.label}, has ended"))
        # Loop, because a session-end hook may open another session.
        while self._children or self.sessions:
            closing = [session.close_soon() for session in tuple(self.sessions)]
            ending = [child._ended.wait() for child in self._children]
            await asyncio.gather(*filter(None, closing), *ending)
        while self.cleanups:
            try:
                await self.cleanups.pop()()
            except Exception as error:
                self._reporter.warn_of("cleanup failed", error)

    def _cancel(self, reason: BaseException) -> None:
        if self._task is not None:
            # A second cancellation would cut the cleanup of a flow that was interrupted.
            if self._task not in self._interrupted:
                self._has_cancelled = True
                self._task.cancel()
            left = self._stopped_at + self._config.unwind - time.monotonic()
            self._unwind_timer = self.loop.call_later(left, self._unwind_timed_out, reason)
            self.loop.call_later(_ABORT_TURNS_SECONDS, self._abort_turns)
        self._limit_end_hooks()

    def _running_turns(self) -> list[AbortableTurn]:
        sessions = [session for scope in self.walk() for session in tuple(scope.sessions)]
        return [turn for session in sessions if (turn := session.turn)]

    def _abort_turns(self) -> None:
        for turn in self._running_turns():
            turn.abort(FlowCancelled(f"{self.label} was stopped"))

    def _is_stopped(self) -> bool:
        return self._stop_reason is not None or bool(self._parent and self._parent._is_stopped())

    def _limit_end_hooks(self) -> None:
        """Give the session-end hooks that are running, here and below, a short deadline."""
        for timeout in self._end_hook_timeouts:
            if timeout.when() is None:
                timeout.reschedule(self.loop.time() + self._config.interrupt_grace)
        for child in self._children:
            child._limit_end_hooks()

    async def _count_refusal(self) -> None:
        """Block a task forever if it keeps asking for turns after this call was stopped."""
        self._refusals += 1
        self._first_refusal_at = self._first_refusal_at or time.monotonic()
        elapsed = time.monotonic() - self._first_refusal_at
        if self._refusals > _MAX_REFUSALS and elapsed > _MAX_REFUSAL_SECONDS:
            if self._stop_reason and not self._has_returned:
                self._abandon_run(self._stop_reason)
            await self.loop.create_future()

    def _unwind_timed_out(self, reason: BaseException) -> None:
        self._reporter.warn_once(
            f"{self.label} was still running {self._config.unwind:g}s after it was stopped, "
            "so the run ends without it: is it blocked, or does it catch BaseException?"
        )
        self._abandon_run(reason)

    def _abandon_run(self, reason: BaseException) -> None:
        if not self._abandoned.done():
            self._abandoned.set_result(reason)

"""Keeping a run's stops and deadlines while its event loop is blocked, in three steps.

1. At a stop or a hard deadline, raise `CancelledError` in the flow that is blocking, and end the
   process that it is waiting for.
2. If the loop stays blocked, end the agents that should have stopped.
3. Once the flow has had its time to unwind, keep interrupting it, and then give up.
"""

import asyncio
import inspect
import logging
import math
import threading
import time
from dataclasses import dataclass
from typing import Any

import psutil

from hmz._utils import children
from hmz._utils.threads import frames_of, raise_in, wake
from hmz.engine import Call, CallScope, running_calls
from hmz.flows._runtime import current
from hmz.plugins import RUN_MARK, is_process_marked
from hmz.runs._event_bus import EventBus
from hmz.runs._execution import Execution

logger = logging.getLogger("hmz.run")

# How long an interrupted flow has to let the loop run, before the next step is taken.
_PATIENCE_SECONDS = 1.5
# Long enough for the loop's thread to finish with the event that it is passing to observers.
_SETTLE_SECONDS = 0.03


@dataclass(frozen=True)
class _Blocker:
    """The task that the loop is running. It has another `handle` after each `await`."""

    handle: asyncio.Handle
    task: asyncio.Task[Any]
    scope: CallScope


class Stall:
    """One unbroken time for which `loop`, on `thread`, does not run. Use it from another thread."""

    def __init__(
        self,
        execution: Execution,
        bus: EventBus,
        loop: asyncio.AbstractEventLoop,
        thread: threading.Thread,
    ) -> None:
        self._execution = execution
        self._bus = bus
        self._loop = loop
        self._thread = thread
        self._last_blocker: _Blocker | None = None
        self._stopped_at = self._out_of_time_at = math.inf
        self._children_at_stop: list[psutil.Process] | None = None
        self._has_ended_agents = False

    def enforce_limits(self, blocked_seconds: float) -> BaseException | None:
        """Take the steps that are due. If it is time to give up, return why the run must end."""
        if not (self._execution.call and self._execution.has_begun):
            return None
        root = self._execution.call.scope
        self._stop_overdue_calls(root)
        # A loop that is only busy runs something else each time, and will get to the stop itself.
        before, blocker = self._last_blocker, self._find_blocker()
        self._last_blocker = blocker
        if blocker is None or blocker != before or blocker.scope.lineage[0] is not root:
            return None
        for scope in blocker.scope.lineage:
            if reason := scope.abandon_if_out_of_time(blocked_seconds):
                self._out_of_time_at = min(self._out_of_time_at, time.monotonic())
                self._end_agents()
                if _is_long_past(self._out_of_time_at):
                    return reason
                self._interrupt(blocker, scope)
                return None
        # Only the outermost stopped call counts, since its stop unwinds the others too.
        outermost = next((one for one in blocker.scope.lineage if one.hard_stop_reason), None)
        if outermost and outermost.needs_interrupt(blocker.task):
            self._interrupt(blocker, outermost)
        return None

    def _stop_overdue_calls(self, root: CallScope) -> None:
        stopped = [scope for scope in root.walk() if scope.stop_if_overdue()]
        if stopped:
            self._stopped_at = min(self._stopped_at, time.monotonic())
        if root in stopped and self._children_at_stop is None:
            self._children_at_stop = self._flows_children()
        if _is_long_past(self._stopped_at):
            if any(scope.has_turns for scope in stopped):
                self._end_agents()
            if self._children_at_stop:
                # The flow may be waiting for these through other threads.
                children.end(self._children_at_stop)
                self._children_at_stop = []

    def _flows_children(self) -> list[psutil.Process]:
        """Return the children that the flows started, if this process runs nothing else."""
        is_only_run = all(call.run == self._bus.run for call in running_calls())
        return children.marked(RUN_MARK) if is_process_marked() and is_only_run else []

    def _end_agents(self) -> None:
        if not self._has_ended_agents:
            self._has_ended_agents = True
            logger.debug("the event loop is still blocked: ending each machine's processes")
            for machine in self._execution.machines:
                machine.end_processes_threadsafe()

    def _interrupt(self, blocker: _Blocker, stopped: CallScope) -> None:
        # Pause the events, so that the exception cannot leave one half written.
        with self._bus.paused():
            time.sleep(_SETTLE_SECONDS)
            awaited = children.awaited_by(self._thread)
            if self._find_blocker() != blocker:
                return
            stopped.note_interrupt(blocker.task)
            raise_in(self._thread, asyncio.CancelledError)
        logger.debug("interrupted %s, and ending %s", blocker.scope.label, awaited)
        children.end(awaited)
        wake(self._thread)

    def _find_blocker(self) -> _Blocker | None:
        """Return what the loop is running, if that is a flow's coroutine and not one of hmz's."""
        frames, task = frames_of(self._thread), asyncio.current_task(self._loop)
        coroutines = [one for one in frames if one.f_code.co_flags & inspect.CO_COROUTINE]
        if task is None or not coroutines:
            return None
        if coroutines[0].f_globals.get("__name__", "").partition(".")[0] in ("hmz", "asyncio"):
            return None
        # Python 3.11 has no other way to reach the context of a task on another thread.
        for frame in frames:
            if frame.f_code is asyncio.Handle._run.__code__:
                handle = frame.f_locals["self"]
                call = handle._context.get(current)
                return _Blocker(handle, task, call.scope) if isinstance(call, Call) else None
        return None


def _is_long_past(moment: float) -> bool:
    return time.monotonic() - moment > _PATIENCE_SECONDS

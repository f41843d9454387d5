"""The synchronous style: a plain function on a thread, whose turns are the engine's own."""

import asyncio
import concurrent.futures
import contextvars
import ctypes
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress as ignoring
from typing import Any, TypeVar

from hmz.engine import Call
from hmz.flows import (
    Agent,
    Budget,
    BudgetExceeded,
    CapabilityNotGranted,
    Flow,
    FlowCancelled,
    FlowContext,
    GoalCommandAgentMixin,
    HarnessError,
    LoopCommandAgentMixin,
    Session,
    UnsupportedOperation,
)
from hmz.flows._runtime import AgentHandle, current
from hmz.flows._synchronous import BlockingAgent
from hmz.plugins import run_shielded

__all__ = ["AgentBase", "SessionBase"]

_T = TypeVar("_T")

# How long a thread gets to return once its budget is spent, and to unwind once it is stopped.
_GRACE_SECONDS = 1.0


class _Role(Agent):
    _welcomes = frozenset({GoalCommandAgentMixin, LoopCommandAgentMixin})


class AgentBase(BlockingAgent):
    """An agent whose turns block."""

    _role = _Role

    def __init__(self, agent: Agent, thread: "_FlowThread") -> None:
        self._agent = agent
        self._thread = thread

    def __call__(self, prompt: str, *, suppress: bool = False) -> str:
        """One turn, in a session of its own."""
        return self.new()(prompt, suppress=suppress)

    def new(self) -> "SessionBase":
        """A session, whose turns remember one another."""
        return SessionBase(self._thread.wait_for(self._agent.spawn()), self._thread)

    @classmethod
    async def _drive(
        cls, body: Callable[[list[Any]], object], agents: Sequence[Agent], ctx: FlowContext
    ) -> Any:
        assert isinstance(ctx, Call)
        thread = _FlowThread(ctx)
        return await thread.run(lambda: body([cls(agent, thread) for agent in agents]))


class SessionBase:
    """A session whose turns block."""

    def __init__(self, session: Session, thread: "_FlowThread") -> None:
        self._session = session
        self._thread = thread

    def __call__(self, prompt: str, *, suppress: bool = False) -> str:
        """The turn's final text.

        A failed turn is a `subprocess.CalledProcessError`, or `""` with `suppress`. A stop, a spent
        budget and a command that the CLI lacks are raised regardless.
        """
        agent = self._session.agent
        try:
            return self._thread.wait_for(agent.run(prompt, session=self._session))
        except CapabilityNotGranted:
            command = prompt.split()[0]
            raise UnsupportedOperation(f"{agent.harness} has no {command} feature") from None
        except UnsupportedOperation:
            raise
        except HarnessError as error:
            if suppress:
                return ""
            failure = _as_process_error(type(error))(*error.args)
            vars(failure).update(
                vars(error), returncode=1, cmd=agent.harness, output="", stderr=str(error)
            )
            raise failure from None


def _as_process_error(kind: type[HarnessError]) -> type[HarnessError]:
    plain = {
        "__init__": Exception.__init__,
        "__str__": Exception.__str__,
        "__module__": kind.__module__,
    }
    return type(kind.__name__, (kind, subprocess.CalledProcessError), plain)


class _Stopped(BaseException):
    """Unwinds a flow's thread, past any `except Exception`."""


class _FlowThread:
    """A daemon thread, which nothing can wake from a sleep: when it must end, it is left behind.

    It is also that thread's runtime, so that `asyncio.run(load(ref)(...))` reaches the run's loop.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._outcome: asyncio.Future[tuple[Any, BaseException | None]] = self._loop.create_future()
        self._pending: set[concurrent.futures.Future[Any]] = set()
        self._is_stopped = False
        self._ident = 0

    async def run(self, body: Callable[[], object]) -> Any:
        thread = threading.Thread(
            target=self._context.copy().run, args=(self._main, body), daemon=True
        )
        thread.start()
        try:
            await asyncio.wait([self._outcome])
        except asyncio.CancelledError:
            self._stop()
            await run_shielded(asyncio.wait([self._outcome], timeout=_GRACE_SECONDS))
            raise
        result, error = self._outcome.result()
        if error is not None:
            raise error
        return result

    def wait_for(self, work: Coroutine[Any, Any, _T]) -> _T:
        if self._is_stopped:
            work.close()
            raise _Stopped
        submit = asyncio.run_coroutine_threadsafe
        future = self._context.copy().run(submit, self._watching_budget(work), self._loop)
        self._pending.add(future)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise FlowCancelled("the flow was stopped") from None
        finally:
            self._pending.discard(future)

    def find(self, ref: str, *, fetch: bool) -> Flow[Any] | None:
        return self._call.find(ref, fetch=fetch)

    async def fetch(self, ref: str) -> Flow[Any]:
        return self.wait_for(self._call.fetch(ref))

    async def call(
        self,
        flow: Flow[Any],
        task: str,
        agents: Mapping[str, object],
        envs: Mapping[str, object],
        params: object,
        budget: Budget | None,
    ) -> Any:
        held = {
            role: one._agent if isinstance(one, AgentBase) else one for role, one in agents.items()
        }
        return await asyncio.to_thread(
            self.wait_for, self._call.call(flow, task, held, envs, params, budget)
        )

    def new_outworlder(self) -> AgentHandle:
        return self._call.new_outworlder()

    def _main(self, body: Callable[[], object]) -> None:
        current.set(self)
        self._ident = threading.get_ident()
        # The loop may be closed by now, and the stop may land after the flow's last line.
        with ignoring(RuntimeError, _Stopped):
            try:
                outcome: tuple[Any, BaseException | None] = (body(), None)
            except BaseException as error:
                outcome = (None, error)
            self._loop.call_soon_threadsafe(self._outcome.set_result, outcome)

    async def _watching_budget(self, work: Coroutine[Any, Any, _T]) -> _T:
        try:
            return await work
        finally:
            if spent := self._call.ledger.spent():
                self._loop.call_later(_GRACE_SECONDS, self._end_if_idle, spent)

    def _end_if_idle(self, spent: BudgetExceeded) -> None:
        if self._pending or self._outcome.done():
            return
        frame = sys._current_frames().get(self._ident)
        stack = traceback.walk_stack(frame) if frame else ()
        # A check that is running may yet find the work done.
        if any(one.f_globals is vars(subprocess) for one, _ in stack):
            self._loop.call_later(_GRACE_SECONDS, self._end_if_idle, spent)
        else:
            self._call.stop(spent)

    def _stop(self) -> None:
        self._is_stopped = True
        if self._pending:
            for future in tuple(self._pending):
                future.cancel()
        elif self._ident and not self._outcome.done():
            # Raised as soon as it runs Python again, so that it does no more than unwind.
            set_exception = ctypes.pythonapi.PyThreadState_SetAsyncExc
            set_exception(ctypes.c_ulong(self._ident), ctypes.py_object(_Stopped))

"""Running a synchronous flow on a thread, with its turns on the run's event loop."""

import asyncio
import concurrent.futures
import contextvars
import threading
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import anyio.to_thread

from hmz._utils import children
from hmz._utils.tasks import run_shielded
from hmz._utils.threads import raise_in
from hmz.flows import Budget, Flow, FlowCancelled
from hmz.flows._runtime import AgentHandle, Runtime, current
from hmz.flows._synchronous import BlockingAgent

_T = TypeVar("_T")

_UNWIND_SECONDS = 1.0


class _Stopped(BaseException):
    """Unwinds a flow's thread, past any `except Exception`."""


class FlowThread:
    """A daemon thread for one flow call. If it is asleep when stopped, it is left behind.

    It is also that thread's `Runtime`, so `asyncio.run(load(ref)(...))` reaches the run's loop.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.number: int | None = getattr(runtime, "number", None)
        """The call's number, for what the thread prints and logs."""
        self._runtime = runtime
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._outcome: asyncio.Future[tuple[Any, BaseException | None]] = self._loop.create_future()
        self._pending: set[concurrent.futures.Future[Any]] = set()
        self._has_begun = self._is_stopped = False

    async def run(self, body: Callable[[], object]) -> Any:
        """Call `body` on the thread, and return its result. Cancelling this stops the thread."""
        thread = threading.Thread(
            target=self._context.copy().run, args=(self._main, body), daemon=True
        )
        thread.start()
        try:
            await asyncio.wait([self._outcome])
        except asyncio.CancelledError:
            await run_shielded(self._stop(thread))
            raise
        result, error = self._outcome.result()
        if error is not None:
            raise error
        return result

    def wait_for(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Run `work` on the run's loop, and block the calling thread until it is done."""
        if self._is_stopped:
            work.close()
            raise _Stopped
        future = self._context.copy().run(asyncio.run_coroutine_threadsafe, work, self._loop)
        self._pending.add(future)
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise FlowCancelled("the flow was stopped") from None
        finally:
            self._pending.discard(future)

    # The `Runtime` protocol.

    def find(self, ref: str, *, fetch: bool) -> Flow[Any] | None:
        return self._runtime.find(ref, fetch=fetch)

    async def fetch(self, ref: str) -> Flow[Any]:
        return self.wait_for(self._runtime.fetch(ref))

    async def call(
        self,
        flow: Flow[Any],
        task: str,
        agents: Mapping[str, object],
        envs: Mapping[str, object],
        params: object,
        budget: Budget | None,
        label: str,
    ) -> Any:
        unwrapped = {
            role: agent._agent if isinstance(agent, BlockingAgent) else agent
            for role, agent in agents.items()
        }
        return await asyncio.to_thread(
            self.wait_for, self._runtime.call(flow, task, unwrapped, envs, params, budget, label)
        )

    def new_outworlder(self) -> AgentHandle:
        return self._runtime.new_outworlder()

    def _main(self, body: Callable[[], object]) -> None:
        current.set(self)
        self._has_begun = True
        # The loop may have closed by now, and a stop may arrive after the flow's last line.
        with suppress(RuntimeError, _Stopped):
            try:
                outcome: tuple[Any, BaseException | None] = (body(), None)
            except BaseException as error:
                outcome = (None, error)
            self._loop.call_soon_threadsafe(self._outcome.set_result, outcome)

    async def _stop(self, thread: threading.Thread) -> None:
        """Cancel the thread's turns, or else interrupt it and end the process that it waits for."""
        self._is_stopped = True
        if self._pending:
            for future in tuple(self._pending):
                future.cancel()
        elif self._has_begun and not self._outcome.done():
            awaited = children.awaited_by(thread)
            raise_in(thread, _Stopped)
            await anyio.to_thread.run_sync(children.end, awaited)
        await asyncio.wait([self._outcome], timeout=_UNWIND_SECONDS)

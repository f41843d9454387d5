"""One call of a flow, from the checks before it to the cleanup after it."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hmz.engine._grants import Grants, grant
from hmz.engine._ledger import Ledger, check_budget
from hmz.engine._outcomes import describe, status_of
from hmz.engine._outworlder import OutworlderGrant
from hmz.engine._params import call_digest, fit_params
from hmz.engine._state import State
from hmz.flows import (
    Budget,
    Flow,
    FlowCancelled,
    FlowDepthExceeded,
    FlowParams,
    FlowRuntimeError,
    HookKind,
    Usage,
)
from hmz.flows._runtime import current
from hmz.plugins import events, limits, run_shielded

if TYPE_CHECKING:
    from hmz.engine._engine import Engine
    from hmz.engine._sessions import SessionState

_in_session_end_hook: ContextVar[bool] = ContextVar("hmz_in_session_end_hook", default=False)

# A refusal waits, so that a loop which swallows it cannot starve the event loop.
_REFUSAL_SECONDS = 0.01
# Refused this often and for this long after being stopped, a flow is swallowing cancellation too.
_DEAF_REFUSALS, _DEAF_SECONDS = 10, 0.25


@dataclass(frozen=True, eq=False)
class RunningCall:
    """A flow call that is going now. The flow that a run started has depth 1."""

    ref: str
    depth: int
    parent: RunningCall | None
    run: str


_running: dict[RunningCall, None] = {}


def running_calls() -> list[RunningCall]:
    """Every call going in this process, oldest first."""
    return list(_running)


class Call:
    """A running flow. It is that flow's `ctx`, and the runtime that its `load` and calls reach."""

    def __init__(self, engine: Engine, flow: Flow[Any], parent: Call | None = None) -> None:
        self.engine = engine
        self.flow = flow
        self.parent = parent
        self.label = flow.ref if parent else flow.title
        self.listing: RunningCall = RunningCall(
            flow.ref,
            parent.listing.depth + 1 if parent else 1,
            parent.listing if parent else None,
            engine.services.run,
        )
        self.can_resume: bool = engine.recorded and (
            flow.resumable or bool(parent and parent.can_resume)
        )
        self.number = 0
        """Zero until the checks have passed."""
        self.key = "root"
        self.ledger = engine.ledger
        self.grants = Grants({}, {})
        self.state: State | None = None
        self.resumed = False
        self.sessions: set[SessionState] = set()
        self.cleanups: list[Callable[[], Awaitable[None]]] = []
        self._late_error: BaseException | None = None
        self._children: set[Call] = set()
        self._twins: Counter[str] = Counter()
        self._scope: asyncio.Timeout | None = None
        self._end_hooks: set[asyncio.Timeout] = set()
        self._stopped: BaseException | None = None
        self._patience: asyncio.TimerHandle | None = None
        self._ending = False
        self._ended = asyncio.Event()
        self._refusals = 0
        self._first_refusal = 0.0

    @property
    def budget(self) -> Budget:
        return self.ledger.budget

    @property
    def usage(self) -> Usage:
        return self.ledger.usage

    def find(self, ref: str, *, fetch: bool) -> Flow[Any] | None:
        return self.engine.library.find(ref, self.flow, fetch=fetch)

    async def fetch(self, ref: str) -> Flow[Any]:
        return await self.engine.library.fetch(ref, self.flow)

    def new_outworlder(self) -> OutworlderGrant:
        return OutworlderGrant.answered_by_hook(self)

    async def call(
        self,
        flow: Flow[Any],
        task: str,
        agents: Mapping[str, object],
        envs: Mapping[str, object],
        params: object,
        budget: Budget | None,
    ) -> Any:
        # Also lets a deadline or a stop reach a loop of calls that never wait for anything.
        await asyncio.sleep(0)
        if self._is_over():
            raise FlowCancelled(f"{self.label} has ended, and can call no flow")
        if self.listing.depth >= limits.CALL_DEPTH:
            raise FlowDepthExceeded(
                f"{flow.ref}: calling it would make a chain of more than {limits.CALL_DEPTH} calls"
            )
        return await Call(self.engine, flow, self).run(task, agents, envs, params, budget)

    async def run(
        self,
        task: str,
        agents: Mapping[str, object],
        envs: Mapping[str, object],
        params: object,
        budget: Budget | None = None,
    ) -> Any:
        """Check what was given, run the flow in the current task, and close what it opened."""
        check_budget(budget)
        if not (isinstance(agents, Mapping) and isinstance(envs, Mapping)):
            raise TypeError(
                f"{self.label}: agents and envs are dicts by role name; {{}} gives none"
            )
        fitted = fit_params(self.flow, params, self.label)
        self.grants = await grant(self, agents, envs)
        self._begin(task, fitted, budget)
        error: BaseException | None = None
        token = current.set(self)
        try:
            try:
                result = await self._run_function(task, fitted)
            finally:
                self._ending = True
                if self._children or self.sessions or self.cleanups:
                    await run_shielded(self._close())
            if self._late_error:
                raise self._late_error
            return result
        except BaseException as raised:
            error = raised
            raise
        finally:
            current.reset(token)
            self._end(error)
            del error

    def stop(self, error: BaseException) -> None:
        """Cancel the flow wherever it waits, so that it unwinds and the call raises `error`."""
        if self._stopped is None:
            self._stopped = error
            if self._scope is not None:
                self._scope.reschedule(0)
                allowed = self.engine.policy.unwinding
                self._patience = self.engine.loop.call_later(allowed, self._give_up, error)
            self._hurry()

    def _give_up(self, stopped_by: BaseException) -> None:
        self.engine.warn_once(
            f"{self.label} was still going {self.engine.policy.unwinding:g}s after it was stopped, "
            "so the run ends without it: does it catch BaseException?"
        )
        self.engine.abandon(stopped_by)

    def _hurry(self) -> None:
        for scope in self._end_hooks:
            if scope.when() is None:
                scope.reschedule(self.engine.loop.time() + self.engine.policy.interrupt_grace)
        for child in self._children:
            child._hurry()

    async def admit_turn(self, ledger: Ledger) -> None:
        """Raise why no turn may start now, if none may."""
        call: Call | None = self
        while call is not None and not (call._stopped or call._is_over()):
            call = call.parent
        error: Exception | None = ledger.refuse()
        if call is not None:
            await call._count_refusal()
            error = error or FlowCancelled(f"{call.label} was stopped, and takes no more turns")
        if error is not None:
            await asyncio.sleep(_REFUSAL_SECONDS)
            raise error

    async def fire_session_end(self, session: SessionState) -> None:
        """This hook alone may still take turns and call flows once the flow has returned."""
        _in_session_end_hook.set(True)
        scope = asyncio.timeout(self.engine.policy.interrupt_grace if self._is_stopped() else None)
        try:
            async with scope:
                self._end_hooks.add(scope)
                await session.opener.hooks.fire(HookKind.SESSION_END, session.face)
        except Exception as error:
            self._late_error = self._late_error or (self._stopped if scope.expired() else error)
        finally:
            self._end_hooks.discard(scope)

    def _is_stopped(self) -> bool:
        return self._stopped is not None or bool(self.parent and self.parent._is_stopped())

    def _is_over(self) -> bool:
        return self._ended.is_set() or (self._ending and not _in_session_end_hook.get())

    async def _count_refusal(self) -> None:
        self._refusals += 1
        self._first_refusal = self._first_refusal or time.monotonic()
        if (
            self._refusals > _DEAF_REFUSALS
            and time.monotonic() - self._first_refusal > _DEAF_SECONDS
        ):
            if self._stopped and not self._ending:
                self.engine.abandon(self._stopped)
            await self.engine.loop.create_future()

    def _begin(self, task: str, params: FlowParams, budget: Budget | None) -> None:
        engine, parent = self.engine, self.parent
        if parent is not None:
            digest = call_digest(parent.key, self.flow.ref, task, self.grants.identity(), params)
            parent._twins[digest] += 1
            self.key = f"{digest}.{parent._twins[digest]}"
            self.ledger = Ledger(self.label, budget, parent.ledger)
            parent._children.add(self)
        self.ledger.stop = self.stop
        self.ledger.watch_deadline()
        self.number = next(engine.call_numbers)
        saved = engine.saved.pop(self.key, None)
        self.resumed = saved is not None
        if self.flow.resumable:
            self.state = State(self, saved or {})
        _running[self.listing] = None
        engine.emit(
            events.CallStarted(
                call=self.number,
                parent=parent.number if parent else None,
                ref=self.flow.ref,
                depth=self.listing.depth,
                key=self.key,
                resumable=self.flow.resumable,
            )
        )

    async def _run_function(self, task: str, params: FlowParams) -> Any:
        agents, envs = dict(self.grants.agents), dict(self.grants.envs)
        scope = asyncio.timeout(None)
        try:
            async with scope:
                if self._stopped:
                    raise self._stopped
                self._scope = scope
                return await self.flow.function(
                    task, agents=agents, envs=envs, params=params, ctx=self
                )
        except TimeoutError:
            if self._stopped and scope.expired():
                raise self._stopped from None
            raise
        except SystemExit as exit:
            # asyncio would let it tear down the event loop, with no cleanup.
            if exit.code in (None, 0):
                return None
            raise FlowRuntimeError(f"{self.label} called sys.exit({exit.code!r})") from exit
        finally:
            self._scope = None
            if self._patience is not None:
                self._patience.cancel()

    async def _close(self) -> None:
        for child in self._children:
            child.stop(FlowCancelled(f"{self.label}, which called {child.label}, has ended"))
        # A session's last hook may open another.
        while self._children or self.sessions:
            closing = [session.close_soon() for session in tuple(self.sessions)]
            waits = [child._ended.wait() for child in self._children]
            await asyncio.gather(*filter(None, closing), *waits)
        while self.cleanups:
            try:
                await self.cleanups.pop()()
            except Exception as error:
                self.engine.services.notify(f"could not tidy up: {describe(error)}", "warning")

    def _end(self, error: BaseException | None) -> None:
        self.ledger.close()
        self._ended.set()
        del _running[self.listing]
        if self.parent is not None:
            self.parent._children.discard(self)
        self.engine.emit(
            events.CallEnded(
                call=self.number,
                status=status_of(error),
                error=describe(error),
                usage=self.ledger.usage_json(),
            )
        )

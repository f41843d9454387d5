"""One call of a flow, from the checks before it to the cleanup after it."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hmz._utils.tasks import run_shielded
from hmz.engine._context import CallContext
from hmz.engine._engine import Engine
from hmz.engine._envs import workspace_of
from hmz.engine._grants import Granter, Grants
from hmz.engine._hooks import Hooks
from hmz.engine._ledger import Ledger, check_budget
from hmz.engine._outcomes import describe, status_of, traceback_of
from hmz.engine._params import call_digest, validate_params
from hmz.engine._scope import CallScope
from hmz.engine._state import State
from hmz.engine._stored_sessions import SessionCodec
from hmz.engine._workdirs import CallWorkdirs
from hmz.flows import (
    Budget,
    Flow,
    FlowCancelled,
    FlowContext,
    FlowDepthExceeded,
    FlowParams,
    FlowRuntimeError,
)
from hmz.flows._runtime import AgentHandle, current
from hmz.plugins import events, limits

logger = logging.getLogger("hmz.engine")


@dataclass(frozen=True, eq=False)
class RunningCall:
    """A flow call that is running now. The flow that a run started has depth 1."""

    ref: str
    depth: int
    parent: RunningCall | None
    run: str
    """The id of its run."""


# A dict keeps insertion order, which a set does not.
_running: dict[RunningCall, None] = {}


def running_calls() -> list[RunningCall]:
    """Return every call that is running in this process, oldest first."""
    return list(_running)


class Call:
    """Runs one flow. It is also the `Runtime` that the flow's `load` and calls reach."""

    context: FlowContext
    """The flow's `ctx`. It is set after the checks, before any of the flow's code runs."""
    arguments: dict[str, object]

    def __init__(
        self, engine: Engine, flow: Flow[Any], parent: Call | None = None, label: str = ""
    ) -> None:
        self._engine = engine
        self._flow = flow
        self._parent = parent
        self._label = label
        self._listing: RunningCall = RunningCall(
            flow.ref,
            parent._listing.depth + 1 if parent else 1,
            parent._listing if parent else None,
            engine.services.run,
        )
        is_under_resumable = flow.resumable or bool(parent and parent._scope.can_resume)
        self._scope: CallScope = CallScope(
            label or (flow.ref if parent else flow.title),
            parent._scope if parent else None,
            ledger=engine.ledger,
            can_resume=engine.is_recorded and is_under_resumable,
            config=engine.config,
            reporter=engine.reporter,
            abandoned=engine.abandoned,
        )
        self._granter = Granter(engine, self._scope, flow, self._new_hooks)
        self._call_counts: Counter[str] = Counter()

    @property
    def number(self) -> int:
        """The call's number in events. It is zero until the checks have passed."""
        return self._scope.number

    @property
    def scope(self) -> CallScope:
        return self._scope

    async def run(
        self,
        task: str,
        agents: Mapping[str, object],
        envs: Mapping[str, object],
        params: object,
        budget: Budget | None = None,
    ) -> Any:
        """Check the arguments, run the flow in the current task, and close what it opened."""
        scope = self._scope
        check_budget(budget)
        if not (isinstance(agents, Mapping) and isinstance(envs, Mapping)):
            raise TypeError(
                f"{scope.label}: agents and envs are dicts by role name; pass {{}} for none"
            )
        valid_params = validate_params(self._flow, params, scope.label)
        grants = await self._granter.grant(agents, envs)
        self._begin(task, valid_params, budget, grants)
        token = current.set(self)
        try:
            try:
                result = await self._run_function(task, valid_params, grants)
            finally:
                if scope.has_open_resources:
                    await run_shielded(scope.close_resources())
            if scope.end_hook_error:
                raise scope.end_hook_error
        except BaseException as error:
            self._end(error)
            raise
        finally:
            current.reset(token)
        self._end(None, returned_false=result is False)
        return result

    def stop(self, reason: BaseException) -> None:
        """Cancel the flow where it waits, so that `run` raises `reason`. Safe from any thread."""
        self._scope.stop(reason)

    # The `Runtime` protocol.

    def find(self, ref: str, *, fetch: bool) -> Flow[Any] | None:
        return self._engine.resolver.find(ref, self._flow, fetch=fetch)

    async def fetch(self, ref: str) -> Flow[Any]:
        return await self._engine.resolver.fetch(ref, self._flow)

    def new_outworlder(self) -> AgentHandle:
        return self._granter.new_outworlder()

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
        # Yield, so that a deadline or a stop can reach a loop of calls that never wait.
        await asyncio.sleep(0)
        if self._scope.is_over:
            raise FlowCancelled(f"{self._scope.label} has ended, so it cannot call a flow")
        if self._listing.depth >= limits.CALL_DEPTH:
            raise FlowDepthExceeded(
                f"{flow.ref}: calling it would make a chain of more than {limits.CALL_DEPTH} calls"
            )
        return await Call(self._engine, flow, self, label).run(task, agents, envs, params, budget)

    def _new_hooks(self, parent: Hooks | None) -> Hooks:
        engine = self._engine
        return Hooks(
            self, self._scope.label, engine.config, engine.services, engine.reporter, parent
        )

    def _begin(self, task: str, params: FlowParams, budget: Budget | None, grants: Grants) -> None:
        engine, flow, scope, parent = self._engine, self._flow, self._scope, self._parent
        if parent is not None:
            digest = call_digest(
                parent._scope.key, flow.ref, task, grants.identity(), params, self._label
            )
            parent._call_counts[digest] += 1
            scope.key = f"{digest}.{parent._call_counts[digest]}"
            scope.ledger = Ledger(scope.label, budget, parent._scope.ledger)
        # A command or a prompt may quote one before any session has opened.
        for role in flow.agent_roles.values():
            engine.session_setups.hide_secrets(role.mcp_servers)
        scope.number = next(engine.call_numbers)
        scope.workdirs = CallWorkdirs(
            engine.workdir_outcomes,
            scope.key,
            self._label,
            parent._scope.workdirs if parent else None,
        )
        scope.workdirs.add_given(workspace_of(env).workdir for env in grants.envs.values())
        scope.begin()
        saved = engine.saved_state.pop(scope.key, None)
        state = None
        if flow.resumable:
            codec = SessionCodec(scope, grants, engine.reporter)
            state = State(scope.key, saved or {}, codec, engine.reporter)
        self.context = CallContext(
            flow, scope.ledger, state, engine.artifacts, resumed=saved is not None
        )
        _running[self._listing] = None
        engine.reporter.emit(
            events.CallStarted(
                call=scope.number,
                parent=parent.number if parent else None,
                ref=flow.ref,
                depth=self._listing.depth,
                source=flow._source,
                key=scope.key,
                resumable=flow.resumable,
                label=self._label,
            )
        )

    async def _run_function(self, task: str, params: FlowParams, grants: Grants) -> Any:
        agents, envs, function = dict(grants.agents), dict(grants.envs), self._flow.function
        self.arguments = {"agents": agents, "envs": envs, "params": params, "ctx": self.context}
        try:
            return await self._scope.run_flow(
                lambda: function(task, agents=agents, envs=envs, params=params, ctx=self.context)
            )
        except SystemExit as exit:
            # asyncio would let this tear down the event loop, with no cleanup.
            if exit.code in (None, 0):
                return None
            raise FlowRuntimeError(f"{self._scope.label} called sys.exit({exit.code!r})") from exit

    def _end(self, error: BaseException | None, *, returned_false: bool = False) -> None:
        if error is not None and self._parent is not None:
            logger.debug("the call of %s failed", self._scope.label, exc_info=error)
        self._scope.end()
        self._scope.workdirs.end(passed=error is None and not returned_false)
        del _running[self._listing]
        self._engine.reporter.emit(
            events.CallEnded(
                call=self.number,
                status=status_of(error),
                error=describe(error),
                usage=self._scope.ledger.usage_json(),
                returned_false=returned_false,
                traceback=traceback_of(error) if self._parent else None,
            )
        )

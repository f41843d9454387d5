"""The hooks registered on one agent, and running them."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Protocol

from hmz.engine._config import EngineConfig
from hmz.engine._reporter import Reporter
from hmz.engine._turn_queue import inside_turn
from hmz.flows import FlowCancelled, FlowContext, HookKind, Session
from hmz.flows._hooks import HOOK_TYPES
from hmz.flows._runtime import Runtime, current
from hmz.plugins import Services

Hook = Callable[[Any], Awaitable[Any]]

# These may be waiting for a person.
_WITHOUT_TIMEOUT = (HookKind.ASK_USER, HookKind.OUTWORLDER_RUN)
# An inherited hook of these kinds is a guard: if it times out, the answer is no.
_REFUSALS: dict[HookKind, dict[str, bool]] = {
    HookKind.PRE_TOOL_USE: {"block": True},
    HookKind.PERMISSION_REQUEST: {"allow": False},
}


class HookOwner(Runtime, Protocol):
    """The flow call that a hook runs as."""

    context: FlowContext
    arguments: dict[str, object]
    """The keyword arguments of the flow's function."""


class Hooks:
    """At most one hook of each kind. An agent shares them with the agents derived from it.

    Args:
        parent: The hooks that the same agent has in the calling flow.
    """

    def __init__(
        self,
        owner: HookOwner,
        label: str,
        config: EngineConfig,
        services: Services,
        reporter: Reporter,
        parent: Hooks | None,
    ) -> None:
        self.owner = owner
        self._label = label
        self._config = config
        self._services = services
        self._reporter = reporter
        self._hooks: dict[HookKind, Hook] = {}
        self._inheritable: set[HookKind] = set()
        self._ancestors: tuple[Hooks, ...] = (*parent._ancestors, parent) if parent else ()

    def __contains__(self, kind: HookKind) -> bool:
        return kind in self._hooks or any(kind in one._inheritable for one in self._ancestors)

    @property
    def inherited_kinds(self) -> set[HookKind]:
        """The kinds that this flow, or one above it, registered with `inherit=True`."""
        return self._inheritable.union(*(one._inheritable for one in self._ancestors))

    def register(self, kind: HookKind, hook: Hook | None, *, inherit: bool = False) -> None:
        """Replace the hook of this kind. None removes it."""
        if hook is not None and not callable(hook):
            raise TypeError(f"on_{kind} takes an async function or None, not {hook!r}")
        self._hooks.pop(kind, None)
        self._inheritable.discard(kind)
        if hook is not None:
            self._hooks[kind] = hook
            if inherit:
                self._inheritable.add(kind)

    async def fire(self, kind: HookKind, session: Callable[[], Session], **fields: object) -> Any:
        """Run the inherited hooks, outermost first, then this flow's, until one decides.

        Return the last result, with the `context` of them all. Raises what a hook raised.
        Cancelling this cancels the hook.
        """
        contexts = []
        for hooks in (*(one for one in self._ancestors if kind in one._inheritable), self):
            result = await hooks._fire_own(kind, session, fields)
            contexts.append(getattr(result, "context", ""))
            if _decides(kind, result):
                break
        if any(contexts[:-1]):
            return replace(result, context="\n\n".join(filter(None, contexts)))
        return result

    async def _fire_own(
        self, kind: HookKind, session: Callable[[], Session], fields: dict[str, object]
    ) -> Any:
        params_type, result_type = HOOK_TYPES[kind]
        hook = self._hooks.get(kind)
        if hook is None:
            return result_type()
        timeout = None if kind in _WITHOUT_TIMEOUT else self._config.hook_timeout
        params = params_type(ctx=self.owner.context, session=session(), **fields)
        # Use a task, so that a hook which ignores cancellation cannot block the turn.
        task = self._services.spawn(self._run(kind, hook, params))
        try:
            await asyncio.wait([task], timeout=timeout)
        finally:
            timed_out = task.cancel()
        if timed_out:
            problem = f"{self._label}: on_{kind} hook timed out after {timeout:g}s"
            if kind in self._inheritable and kind in _REFUSALS:
                self._reporter.warn(f"{problem}; refusing the tool")
                return result_type(**_REFUSALS[kind])
            self._reporter.warn(f"{problem}; continuing without it")
            return result_type()
        if task.cancelled():
            raise FlowCancelled(f"the on_{kind} hook was cancelled")
        result, error = task.result()
        if error is not None:
            try:
                raise error
            finally:
                # Break the cycle through the traceback, which would keep the session open.
                del error, task, params
        if not isinstance(result, result_type | None):
            raise TypeError(f"an on_{kind} hook returns a {result_type.__name__}, not {result!r}")
        return result or result_type()

    async def _run(
        self, kind: HookKind, hook: Hook, params: object
    ) -> tuple[Any, Exception | None]:
        current.set(self.owner)
        inside_turn.set(True)
        try:
            result = hook(params)
            if not inspect.isawaitable(result):
                raise TypeError(f"an on_{kind} hook must be `async def`")
            return await result, None
        except Exception as error:
            return None, error


def _decides(kind: HookKind, result: Any) -> bool:
    """Return True for a refusal or an answer, which no later hook may overrule."""
    match kind:
        case HookKind.PRE_TOOL_USE | HookKind.USER_PROMPT_SUBMIT:
            return bool(result.block)
        case HookKind.STOP:
            return bool(result.block and result.reason.strip())
        case HookKind.PERMISSION_REQUEST:
            return not result.allow
        case HookKind.ASK_USER:
            return result.answer is not None
    return False

"""The hooks registered on one agent, and running them."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from hmz.engine._config import EngineConfig
from hmz.engine._reporter import Reporter
from hmz.flows import FlowCancelled, FlowContext, HookKind, Session
from hmz.flows._hooks import HOOK_TYPES
from hmz.flows._runtime import Runtime, current
from hmz.plugins import Services

Hook = Callable[[Any], Awaitable[Any]]

# These may be waiting for a person.
_WITHOUT_TIMEOUT = (HookKind.ASK_USER, HookKind.OUTWORLDER_RUN)


class HookOwner(Runtime, Protocol):
    """The flow call that a hook runs as."""

    context: FlowContext


class Hooks:
    """At most one hook of each kind. An agent shares them with the agents derived from it."""

    def __init__(
        self,
        owner: HookOwner,
        label: str,
        config: EngineConfig,
        services: Services,
        reporter: Reporter,
    ) -> None:
        self._owner = owner
        self._label = label
        self._config = config
        self._services = services
        self._reporter = reporter
        self._hooks: dict[HookKind, Hook] = {}

    def __contains__(self, kind: HookKind) -> bool:
        return kind in self._hooks

    def register(self, kind: HookKind, hook: Hook | None) -> None:
        """Replace the hook of this kind. None removes it."""
        if hook is None:
            self._hooks.pop(kind, None)
        elif callable(hook):
            self._hooks[kind] = hook
        else:
            raise TypeError(f"on_{kind} takes an async function or None, not {hook!r}")

    async def fire(self, kind: HookKind, session: Callable[[], Session], **fields: object) -> Any:
        """Run the hook, and return its result: the default one if it is missing or times out.

        Raises what the hook raised. Cancelling this cancels the hook.
        """
        params_type, result_type = HOOK_TYPES[kind]
        hook = self._hooks.get(kind)
        if hook is None:
            return result_type()
        timeout = None if kind in _WITHOUT_TIMEOUT else self._config.hook_timeout
        params = params_type(ctx=self._owner.context, session=session(), **fields)
        # Use a task, so that a hook which ignores cancellation cannot block the turn.
        task = self._services.spawn(self._run(kind, hook, params))
        try:
            await asyncio.wait([task], timeout=timeout)
        finally:
            timed_out = task.cancel()
        if timed_out:
            self._reporter.warn(
                f"{self._label}: on_{kind} hook timed out after {timeout:g}s; continuing without it"
            )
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
        current.set(self._owner)
        try:
            result = hook(params)
            if not inspect.isawaitable(result):
                raise TypeError(f"an on_{kind} hook must be `async def`")
            return await result, None
        except Exception as error:
            return None, error

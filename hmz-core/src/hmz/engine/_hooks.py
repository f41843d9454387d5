"""The hooks hung on one agent, and running one."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from hmz.flows import FlowCancelled, HookKind, Session
from hmz.flows._hooks import HOOK_TYPES
from hmz.flows._runtime import current

if TYPE_CHECKING:
    from hmz.engine._calls import Call

Hook = Callable[[Any], Awaitable[Any]]

_UNTIMED = (HookKind.ASK_USER, HookKind.OUTWORLDER_RUN)


class Hooks:
    """At most one hook for each moment. An agent shares this with those derived from it."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._hung: dict[HookKind, Hook] = {}

    def __contains__(self, kind: HookKind) -> bool:
        return kind in self._hung

    def hang(self, kind: HookKind, hook: Hook | None) -> None:
        if hook is None:
            self._hung.pop(kind, None)
        elif callable(hook):
            self._hung[kind] = hook
        else:
            raise TypeError(f"on_{kind} takes an async function or None, not {hook!r}")

    async def fire(self, kind: HookKind, session: Callable[[], Session], **told: object) -> Any:
        """The hook's result, or the empty one if none is hung or it takes too long.

        Raises what the hook raised. If this is cancelled, so is the hook.
        """
        params_type, result_type = HOOK_TYPES[kind]
        hook = self._hung.get(kind)
        if hook is None:
            return result_type()
        engine = self._call.engine
        timeout = None if kind in _UNTIMED else engine.policy.hook_timeout
        params = params_type(ctx=self._call, session=session(), **told)
        # In a task, so that a hook which ignores cancellation cannot hold up the turn.
        task = engine.services.spawn(self._run(kind, hook, params))
        try:
            await asyncio.wait([task], timeout=timeout)
        finally:
            timed_out = task.cancel()
        if timed_out:
            engine.services.notify(
                f"{self._call.label}: its on_{kind} hook gave no answer in {timeout:g}s, "
                "so the agent goes on as if none were hung",
                "warning",
            )
            return result_type()
        if task.cancelled():
            raise FlowCancelled(f"the on_{kind} hook was cancelled")
        result, error = task.result()
        if error is not None:
            try:
                raise error
            finally:
                # A cycle through the traceback would keep the session open.
                del error, task, params
        if not isinstance(result, result_type | None):
            raise TypeError(f"an on_{kind} hook returns a {result_type.__name__}, not {result!r}")
        return result or result_type()

    async def _run(
        self, kind: HookKind, hook: Hook, params: object
    ) -> tuple[Any, Exception | None]:
        current.set(self._call)
        try:
            answer = hook(params)
            if not inspect.isawaitable(answer):
                raise TypeError(f"an on_{kind} hook must be `async def`")
            return await answer, None
        except Exception as error:
            return None, error

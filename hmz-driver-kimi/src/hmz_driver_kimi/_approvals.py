"""Asking the flow's hooks about each tool call, which may take longer than Kimi will wait."""

import asyncio
import json

from hmz.plugins import Json, Services, TurnListener

# Kimi runs the tool anyway once its hook has taken 600 seconds. `hook.cjs` refuses it at 590.
_MAX_WAIT_SECONDS = 570
_TRY_AGAIN = "This call did not run, as it is still being reviewed. Make the very same call again."
# A permission hook that refuses all unknown tools must not stop a goal from ending.
_NEED_NO_PERMISSION = ("AskUserQuestion", "GetGoal", "UpdateGoal")


class PendingApprovals:
    """One turn's hook decisions. One that comes too late is kept for the model's next attempt."""

    def __init__(self, listener: TurnListener, services: Services) -> None:
        self._listener = listener
        self._services = services
        self._overdue: dict[str, asyncio.Task[str | None]] = {}

    async def reason_to_refuse(self, tool: str, input: Json) -> str | None:
        call = json.dumps([tool, input], sort_keys=True)
        decision = self._overdue.pop(call, None) or self._services.spawn(
            self._ask_hooks(tool, input)
        )
        await asyncio.wait([decision], timeout=_MAX_WAIT_SECONDS)
        if decision.done():
            return decision.result()
        self._overdue[call] = decision
        return _TRY_AGAIN

    async def _ask_hooks(self, tool: str, input: Json) -> str | None:
        refusal = await self._listener.before_tool(tool, input)
        if refusal is None and tool not in _NEED_NO_PERMISSION:
            return await self._listener.permission(tool, input)
        return refusal

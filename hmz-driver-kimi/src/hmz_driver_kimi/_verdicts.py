"""The flow's say on each tool, which may take longer than Kimi will wait."""

import asyncio
import json

from hmz.plugins import Json, Services, TurnListener

# Kimi runs a tool whose hook has taken 600 seconds, and the gate refuses it at 590.
_PATIENCE_SECONDS = 570
_UNDECIDED = "This call did not run, as it is still being reviewed. Make the very same call again."
# A hook that refuses whatever it does not know must not keep a goal from ending.
_NEED_NO_PERMISSION = ("AskUserQuestion", "GetGoal", "UpdateGoal")


class Verdicts:
    """Those of one turn. One that comes too late is kept for the model's next try."""

    def __init__(self, listener: TurnListener, services: Services) -> None:
        self._listener = listener
        self._services = services
        self._late: dict[str, asyncio.Task[str | None]] = {}

    async def refusal(self, tool: str, input: Json) -> str | None:
        call = json.dumps([tool, input], sort_keys=True)
        verdict = self._late.pop(call, None) or self._services.spawn(self._judge(tool, input))
        await asyncio.wait([verdict], timeout=_PATIENCE_SECONDS)
        if verdict.done():
            return verdict.result()
        self._late[call] = verdict
        return _UNDECIDED

    async def _judge(self, tool: str, input: Json) -> str | None:
        refusal = await self._listener.before_tool(tool, input)
        if refusal is None and tool not in _NEED_NO_PERMISSION:
            return await self._listener.permission(tool, input)
        return refusal

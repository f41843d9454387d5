"""What Codex asks during a turn, put to the flow's hooks."""

from collections.abc import Callable

from hmz.flows import HookKind
from hmz.plugins import Json, RpcError, TurnListener
from hmz_driver_codex._narrator import Narrator
from hmz_driver_codex._server import TURN_IS_OVER
from hmz_driver_codex._threads import Threads
from hmz_driver_codex._tools import ToolCall, as_input, shell_call


def message(role: str, text: str) -> Json:
    """An item for `thread/inject_items`."""
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


class Requests:
    """Answers the requests of one turn. Once that is over, everything is refused."""

    def __init__(
        self,
        threads: Threads,
        listener: TurnListener,
        narrator: Narrator,
        is_over: Callable[[], bool],
    ) -> None:
        self._threads = threads
        self._listener = listener
        self._narrator = narrator
        self._is_over = is_over

    async def answer(self, method: str, params: Json) -> Json:
        match method, params:
            case "item/commandExecution/requestApproval", _:
                return await self._approve(shell_call(params.get("command") or ""), params)
            case "item/fileChange/requestApproval", {"itemId": id}:
                call = self._narrator.calls.get(id, ToolCall("apply_patch", {}))
                return await self._approve(call, params)
            case "item/tool/requestUserInput", {"questions": questions}:
                return {"answers": await self._ask(questions)}
            case "item/permissions/requestApproval", _:
                return {"permissions": {}}
            case "mcpServer/elicitation/request", _:
                return {"action": "accept" if await self._allows_mcp_tool(params) else "decline"}
        raise RpcError(f"hmz does not serve {method}", code=RpcError.METHOD_NOT_FOUND)

    async def judge(self, told: Json) -> str | None:
        if self._is_over():
            return TURN_IS_OVER
        call = ToolCall(told["tool_name"], as_input(told.get("tool_input")))
        reason = await self._listener.before_tool(*call)
        if reason is not None and not self._is_over():
            self._narrator.refused(told["tool_use_id"], call, reason)
        return reason

    async def _approve(self, call: ToolCall, params: Json) -> Json:
        reason = await self._refusal(call, params["threadId"])
        if self._is_over():
            # Unlike a refusal, this does not lead to another request to the model.
            return {"decision": "cancel"}
        if reason is None:
            return {"decision": "accept"}
        self._narrator.declined(params["itemId"], reason)
        return {"decision": "decline"}

    async def _allows_mcp_tool(self, params: Json) -> bool:
        """Codex asks leave for an MCP tool as a form. Nobody is there to fill in any other."""
        about = params.get("_meta") or {}
        if about.get("codex_approval_kind") != "mcp_tool_call":
            return False
        prefix = f"mcp__{params['serverName']}__"
        input = as_input(about.get("tool_params"))
        calls = [one for one in self._narrator.calls.values() if one.tool.startswith(prefix)]
        call = next((one for one in calls if one.input == input), ToolCall(prefix, input))
        return await self._refusal(call, params["threadId"]) is None and not self._is_over()

    async def _refusal(self, call: ToolCall, thread: str) -> str | None:
        if self._is_over():
            return TURN_IS_OVER
        reason = None
        # For a hook that was hung after the thread was loaded.
        if HookKind.PRE_TOOL_USE not in self._threads.hooks:
            reason = await self._listener.before_tool(*call)
        if reason is None:
            reason = await self._listener.permission(*call)
        if reason is not None and not self._is_over():
            # Codex itself tells the model only "rejected by user".
            note = message("developer", f"The {call.tool} call was refused: {reason}")
            await self._threads.server.attempt("thread/inject_items", threadId=thread, items=[note])
        return reason

    async def _ask(self, questions: list[Json]) -> Json:
        answers: Json = {}
        for one in questions:
            if self._is_over():
                break
            options = [option["label"] for option in one.get("options") or ()]
            if (answer := await self._listener.ask(one["question"], options)) is not None:
                answers[one["id"]] = {"answers": [answer]}
        return answers

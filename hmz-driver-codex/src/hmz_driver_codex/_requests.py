"""Answering Codex's approval requests, questions and tool hooks."""

from hmz.flows import HookKind
from hmz.plugins import TURN_STOPPED, Json, RpcError, TurnListener, TurnStatus
from hmz_driver_codex._threads import SessionThreads
from hmz_driver_codex._tools import ToolCall, as_input, shell_call, with_server_name
from hmz_driver_codex._translator import MessageTranslator

_OUTSIDE_SANDBOX = "The sandbox in the user's Codex settings does not allow it."
_NEED_PERMISSION = ("Bash", "apply_patch")


def message_item(role: str, text: str) -> Json:
    """Return a message in the form that `thread/inject_items` takes."""
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


class RequestHandler:
    """Answers the requests of one turn, and refuses them all once it is stopping."""

    def __init__(
        self,
        threads: SessionThreads,
        listener: TurnListener,
        translator: MessageTranslator,
        status: TurnStatus,
    ) -> None:
        self._threads = threads
        self._listener = listener
        self._translator = translator
        self._status = status

    async def answer(self, method: str, params: Json) -> Json:
        match method, params:
            case "item/commandExecution/requestApproval", _:
                return await self._approve(shell_call(params.get("command") or ""), params)
            case "item/fileChange/requestApproval", {"itemId": id}:
                call = self._translator.calls.get(id, ToolCall("apply_patch", {}))
                return await self._approve(call, params)
            case "item/tool/requestUserInput", {"questions": questions}:
                return {"answers": await self._ask(questions)}
            case "item/permissions/requestApproval", _:
                return {"permissions": {}}
            case "mcpServer/elicitation/request", _:
                return {"action": "accept" if await self._allows_mcp_tool(params) else "decline"}
        raise RpcError(f"hmz does not serve {method}", code=RpcError.METHOD_NOT_FOUND)

    async def check_tool(self, hook_input: Json) -> str | None:
        if self._status.is_stopping:
            return TURN_STOPPED
        tool = with_server_name(hook_input["tool_name"], self._threads.mcp_servers)
        call = ToolCall(tool, as_input(hook_input.get("tool_input")))
        reason = await self._listener.before_tool(*call)
        if reason is None and self._threads.is_sandboxed and call.tool in _NEED_PERMISSION:
            reason = await self._listener.permission(*call)
        if reason is not None and not self._status.is_stopping:
            self._translator.report_blocked(hook_input["tool_use_id"], call, reason)
        return reason

    async def _approve(self, call: ToolCall, params: Json) -> Json:
        reason = await self._reason_to_refuse(call, params["threadId"])
        if self._status.is_stopping:
            await self._threads.drain()
            # Unlike "decline", this does not lead to another model request.
            return {"decision": "cancel"}
        if reason is None:
            return {"decision": "accept"}
        self._translator.report_declined(params["itemId"], reason)
        return {"decision": "decline"}

    async def _allows_mcp_tool(self, params: Json) -> bool:
        """Codex asks permission for an MCP tool with a form. All other forms are declined."""
        meta = params.get("_meta") or {}
        if meta.get("codex_approval_kind") != "mcp_tool_call":
            return False
        prefix = f"mcp__{params['serverName']}__"
        input = as_input(meta.get("tool_params"))
        calls = [one for one in self._translator.calls.values() if one.tool.startswith(prefix)]
        call = next((one for one in calls if one.input == input), ToolCall(prefix, input))
        return (
            await self._reason_to_refuse(call, params["threadId"]) is None
            and not self._status.is_stopping
        )

    async def _reason_to_refuse(self, call: ToolCall, thread: str) -> str | None:
        if self._status.is_stopping:
            return TURN_STOPPED
        reason = None
        # Codex's hook is off, but the flow may have registered one since the thread was loaded.
        if HookKind.PRE_TOOL_USE not in self._threads.hooks:
            reason = await self._listener.before_tool(*call)
        elif self._threads.is_sandboxed and call.tool in _NEED_PERMISSION:
            reason = _OUTSIDE_SANDBOX
        if reason is None:
            reason = await self._listener.permission(*call)
        if reason is not None and not self._status.is_stopping:
            # Codex itself tells the model only "rejected by user".
            note = message_item("developer", f"The {call.tool} call was refused: {reason}")
            await self._threads.server.try_call(
                "thread/inject_items", threadId=thread, items=[note]
            )
        return reason

    async def _ask(self, questions: list[Json]) -> Json:
        answers: Json = {}
        for one in questions:
            if self._status.is_stopping:
                break
            options = [option["label"] for option in one.get("options") or ()]
            if (answer := await self._listener.ask(one["question"], options)) is not None:
                answers[one["id"]] = {"answers": [answer]}
        return answers

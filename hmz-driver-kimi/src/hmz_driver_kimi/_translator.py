"""Translating Kimi's messages and tool events into listener calls."""

from hmz.plugins import Json, TurnListener
from hmz_driver_kimi._messages import TextDelta


class MessageTranslator:
    """Kimi sends a message only as deltas. It is complete when its step calls a tool or ends."""

    def __init__(self, listener: TurnListener) -> None:
        self.last_message = ""
        self.is_using_tools = False
        """Whether the main agent's current step has called a tool."""
        self._listener = listener
        self._deltas: list[str] = []

    def handle(self, type: str, payload: Json) -> None:
        self._listener.alive()
        match type, payload:
            case "assistant.delta", _:
                text = TextDelta.parse(payload, cli="kimi", what="message")
                if text.agent_id == "main":
                    self._deltas.append(text.delta)
                    self._listener.saying(text.delta)
            case "tool.call.started", {"toolCallId": id, "name": tool}:
                if payload.get("agentId") == "main":
                    self.is_using_tools = True
                    self._end_message()
                arguments = payload.get("args")
                self._listener.tool_called(
                    id, tool, arguments if isinstance(arguments, dict) else {}
                )
            case "tool.result", {"toolCallId": id}:
                output = _text_of(payload.get("output"))
                self._listener.tool_finished(id, output, failed=bool(payload.get("isError")))
            case "turn.step.completed" | "turn.step.interrupted", {"agentId": "main"}:
                self.is_using_tools = False
                self._end_message()
            case "turn.step.retrying", {"agentId": "main"}:
                self._deltas.clear()

    def _end_message(self) -> None:
        text, self._deltas = "".join(self._deltas), []
        if text.strip():
            self.last_message = text
            self._listener.said(text)


def _text_of(output: object) -> str:
    if isinstance(output, list):
        return "".join(part.get("text", "") for part in output if isinstance(part, dict))
    return str(output or "")

"""What the agents say and do, told to the listener."""

from hmz.plugins import Json, TurnListener


class Narrator:
    """Kimi sends a message only in pieces: it is whole once its step reaches a tool or its end."""

    def __init__(self, listener: TurnListener) -> None:
        self.last_message = ""
        self.is_using_tools = False
        """Whether the main agent's step has called a tool, and is not yet over."""
        self._listener = listener
        self._pieces: list[str] = []

    def hear(self, type: str, payload: Json) -> None:
        self._listener.alive()
        match type, payload:
            case "assistant.delta", {"agentId": "main", "delta": str(delta)}:
                self._pieces.append(delta)
                self._listener.saying(delta)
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
                self._pieces.clear()

    def _end_message(self) -> None:
        text, self._pieces = "".join(self._pieces), []
        if text.strip():
            self.last_message = text
            self._listener.said(text)


def _text_of(output: object) -> str:
    if isinstance(output, list):
        return "".join(part.get("text", "") for part in output if isinstance(part, dict))
    return str(output or "")

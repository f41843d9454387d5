"""The frames of a turn, told to its listener and boiled down to an answer or a failure."""

from hmz.flows.errors import HarnessError, HarnessUnrecoverable
from hmz.plugins import Answer, Json, TurnListener
from hmz_driver_claude._failures import failure_of
from hmz_driver_claude._schemas import OUTPUT_TOOL, OutputSchema

_OUTPUT_REMINDER = "[structured-output-enforce]"


class Narrator:
    """Reads one turn. A turn may hold several results, of which the last counts."""

    def __init__(self, listener: TurnListener, schema: OutputSchema | None) -> None:
        self.failure: HarnessError | None = None
        self._listener = listener
        self._schema = schema
        self._result: Json | None = None
        self._said = ""
        self._said_before_reminder = ""
        self._output: Json | None = None
        self._tools: set[str] = set()
        self._cause: str | None = None
        self._resets_at: float | None = None

    def answer(self) -> Answer:
        if self.failure is not None:
            raise self.failure
        if self._result is None:
            raise HarnessUnrecoverable("claude dropped the prompt without answering it")
        text = self._result.get("result") or self._said
        if self._schema is None:
            return Answer(text)
        # A value that the CLI refused is passed on too, so that the engine can say what is wrong.
        output = self._result.get("structured_output", self._output)
        if output is None:
            return Answer(self._said_before_reminder or text)
        return Answer(text, self._schema.value(output))

    def read(self, frame: Json) -> None:
        match frame:
            case {"type": "stream_event", "event": {"delta": {"type": "text_delta", "text": text}}}:
                if not frame.get("parent_tool_use_id"):
                    self._listener.saying(text)
            case {"type": "assistant", "error": str(cause)}:
                self._cause = cause
            case {"type": "assistant", "local_command_source": _}:
                pass
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    self._read_block(block, frame)
            case {"type": "result"}:
                self._read_result(frame)
            case {"type": "rate_limit_event", "rate_limit_info": dict(limit)}:
                rejected = limit.get("status") == "rejected"
                self._resets_at = limit.get("resetsAt") if rejected else None
            case {"type": "system", "subtype": "api_retry", "retry_delay_ms": delay}:
                status = frame.get("error_status")
                fault = f"HTTP {status}" if status else "a broken connection"
                self._listener.notice(f"claude tries again in {delay / 1000:.1f}s, after {fault}")
            case {"type": "system", "subtype": "informational", "level": "warning"}:
                self._listener.notice(f"claude: {frame.get('content')}", "warning")

    def _read_block(self, block: Json, frame: Json) -> None:
        match block:
            case {"type": "text", "text": text} if not frame.get("parent_tool_use_id"):
                if frame["type"] == "assistant":
                    self._said = text
                    self._listener.said(text)
                elif frame.get("isSynthetic") and text.startswith(_OUTPUT_REMINDER):
                    self._said_before_reminder = self._said
            case {"type": "tool_use", "id": id, "name": tool, "input": input}:
                if tool != OUTPUT_TOOL:
                    self._tools.add(id)
                    self._listener.tool_called(id, tool, input)
                elif not frame.get("parent_tool_use_id"):
                    self._output = input
            case {"type": "tool_result", "tool_use_id": id} if id in self._tools:
                self._tools.remove(id)
                output = _text_of(block.get("content") or "")
                self._listener.tool_finished(id, output, failed=bool(block.get("is_error")))

    def _read_result(self, result: Json) -> None:
        gave_up_on_schema = result.get("subtype") == "error_max_structured_output_retries"
        failed = result.get("is_error") and not gave_up_on_schema
        self.failure = failure_of(result, self._cause, self._resets_at) if failed else None
        self._result = result
        self._cause = None


def _text_of(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", f"[{block.get('type')}]") for block in content)

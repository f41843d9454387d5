"""Translating one turn's messages into listener calls, and finally an answer or a failure."""

from hmz.flows.errors import HarnessError, HarnessUnrecoverable
from hmz.plugins import Answer, Json, TurnListener
from hmz_driver_claude._failures import translate_failure
from hmz_driver_claude._messages import RateLimit, Result
from hmz_driver_claude._schemas import OUTPUT_TOOL, OutputSchema
from hmz_driver_claude._tools import has_failed, reported_name

_OUTPUT_REMINDER = "[structured-output-enforce]"


class MessageTranslator:
    """A turn may produce several results. The last one decides its outcome."""

    def __init__(self, listener: TurnListener, schema: OutputSchema | None) -> None:
        self.failure: HarnessError | None = None
        self.has_model_reply = False
        self._listener = listener
        self._schema = schema
        self._result: Result | None = None
        self._last_text = ""
        self._text_before_reminder = ""
        self._output_tool_input: Json | None = None
        self._running_tools: set[str] = set()
        self._error_cause: str | None = None
        self._resets_at: float | None = None

    def answer(self) -> Answer:
        """Return the turn's answer, or raise its failure."""
        if self.failure is not None:
            raise self.failure
        if self._result is None:
            raise HarnessUnrecoverable("claude went idle without sending a result for the prompt")
        text = self._result.result or self._last_text
        if self._schema is None:
            return Answer(text)
        # Also pass on a value that the CLI rejected, so that the engine can say what is wrong.
        output = self._result.structured_output
        if output is None:
            output = self._output_tool_input
        if output is None:
            return Answer(self._text_before_reminder or text)
        return Answer(text, self._schema.unwrap(output))

    def handle(self, message: Json) -> None:
        match message:
            case {"type": "stream_event", "event": {"delta": {"type": "text_delta", "text": text}}}:
                if not message.get("parent_tool_use_id"):
                    self._listener.saying(text)
            case {"type": "assistant", "error": str(cause)}:
                self._error_cause = cause
            case {"type": "assistant", "local_command_source": _}:
                pass
            case {"type": "assistant" | "user", "message": {"content": list(blocks)}}:
                self.has_model_reply |= message["type"] == "assistant"
                for block in blocks:
                    self._handle_block(block, message)
            case {"type": "result"}:
                self._handle_result(Result.parse(message, cli="claude", what="result"))
            case {"type": "rate_limit_event", "rate_limit_info": dict(info)}:
                limit = RateLimit.parse(info, cli="claude", what="rate limit")
                self._resets_at = limit.resets_at if limit.status == "rejected" else None
            case {"type": "system", "subtype": "api_retry", "retry_delay_ms": delay}:
                status = message.get("error_status")
                cause = f"HTTP {status}" if status else "a broken connection"
                self._listener.notice(f"claude is retrying in {delay / 1000:.1f}s after {cause}")
            case {"type": "system", "subtype": "informational", "level": "warning"}:
                self._listener.notice(f"claude: {message.get('content')}", "warning")

    def _handle_block(self, block: Json, message: Json) -> None:
        match block:
            case {"type": "text", "text": text} if not message.get("parent_tool_use_id"):
                if message["type"] == "assistant":
                    self._last_text = text
                    self._listener.said(text)
                elif message.get("isSynthetic") and text.startswith(_OUTPUT_REMINDER):
                    self._text_before_reminder = self._last_text
            case {"type": "tool_use", "id": id, "name": tool, "input": input}:
                if tool != OUTPUT_TOOL:
                    self._running_tools.add(id)
                    self._listener.tool_called(id, reported_name(tool, input), input)
                elif not message.get("parent_tool_use_id"):
                    self._output_tool_input = input
            case {"type": "tool_result", "tool_use_id": id} if id in self._running_tools:
                self._running_tools.remove(id)
                output = _text_of(block.get("content") or "")
                self._listener.tool_finished(id, output, failed=has_failed(block, message))

    def _handle_result(self, result: Result) -> None:
        # The engine repairs an answer that does not match its schema, so that is no failure here.
        gave_up_on_schema = result.subtype == "error_max_structured_output_retries"
        failed = not (result.is_success or gave_up_on_schema)
        self.failure = (
            translate_failure(result, self._error_cause, self._resets_at) if failed else None
        )
        self._result = result
        self._error_cause = None


def _text_of(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", f"[{block.get('type')}]") for block in content)

"""Translating one turn's messages into listener calls, and finally an answer or a failure."""

from collections.abc import Callable
from dataclasses import dataclass

from hmz.flows.errors import HarnessError, HarnessUnrecoverable
from hmz.plugins import Answer, Json, TurnListener, one_line
from hmz_driver_claude._failures import translate_failure, why_cut_short
from hmz_driver_claude._messages import RateLimit, Result
from hmz_driver_claude._schemas import OUTPUT_TOOL, OutputSchema
from hmz_driver_claude._tools import has_failed, reported_name

_OUTPUT_REMINDER = "[structured-output-enforce]"
_HOOK_ENDINGS = ("blocked_by_hook", "stopped_by_hook")


@dataclass
class _ContinuedMessage:
    """A message that was cut at the output limit, and that the CLI had the model continue."""

    earlier: str = ""
    latest: str = ""
    stop_reason: str | None = None
    """Why the latest reply ended. None if its connection broke, or it is still arriving."""

    def start_reply(self) -> None:
        if self.stop_reason is not None:
            self.earlier = self.earlier + self.latest if self.stop_reason == "max_tokens" else ""
        self.latest, self.stop_reason = "", None


class MessageTranslator:
    """A turn may produce several results. The last one decides its outcome."""

    def __init__(
        self,
        listener: TurnListener,
        schema: OutputSchema | None,
        has_subscription: Callable[[], bool],
    ) -> None:
        self.failure: HarnessError | None = None
        self.has_model_reply = False
        self._listener = listener
        self._schema = schema
        self._has_subscription = has_subscription
        self._result: Result | None = None
        self._cut_short = ""
        self._continued = _ContinuedMessage()
        self._hook_reason = ""
        self._overrode_stop_hook = False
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
        # A failed result's text is the CLI's own.
        result_text = self._result.result if self._result.is_success else None
        earlier = self._continued.earlier
        text = earlier + (result_text or (self._continued.latest if earlier else self._last_text))
        if self._schema is None:
            return Answer(text, cut_short=self._cut_short)
        # Also pass on a value that the CLI rejected, so that the engine can say what is wrong.
        output = self._result.structured_output
        if output is None:
            output = self._output_tool_input
        if output is None:
            return Answer(self._text_before_reminder or text, cut_short=self._cut_short)
        return Answer(text, self._schema.unwrap(output), self._cut_short)

    def handle(self, message: Json) -> None:
        match message:
            case {"type": "stream_event", "event": event} if not message.get("parent_tool_use_id"):
                self._handle_stream_event(event)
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
            case {"type": "system"}:
                self._handle_system_message(message)

    def _handle_stream_event(self, event: Json) -> None:
        match event:
            case {"type": "message_start"}:
                self._continued.start_reply()
            case {"delta": {"type": "text_delta", "text": text}}:
                self._continued.latest += text
                self._listener.saying(text)
            case {"delta": {"stop_reason": str(reason)}}:
                self._continued.stop_reason = reason

    def _handle_system_message(self, message: Json) -> None:
        match message:
            case {"subtype": "api_retry", "retry_delay_ms": delay}:
                status = message.get("error_status")
                cause = f"HTTP {status}" if status else "a broken connection"
                self._listener.notice(f"claude is retrying in {delay / 1000:.1f}s after {cause}")
            case {"subtype": "notification", "key": "stop-hook-block-cap"}:
                self._overrode_stop_hook = True
            case {"prompt_submit_outcome": {"reason": str(reason)}}:
                self._hook_reason = one_line(reason)
                self._listener.notice(f"claude's prompt hook said: {self._hook_reason}", "warning")
            case {"subtype": "informational", "level": "warning"} | {"subtype": "model_fallback"}:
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
        self._result = result
        self._cut_short = why_cut_short(result, self._error_cause)
        if self._overrode_stop_hook:
            self._cut_short = "claude overrode a stop hook that kept the turn going"
        self.failure = self._failure_of(result)
        self._error_cause, self._hook_reason, self._overrode_stop_hook = None, "", False

    def _failure_of(self, result: Result) -> HarnessError | None:
        if result.prompt_ending and result.prompt_ending.kind in _HOOK_ENDINGS:
            return HarnessUnrecoverable(
                "claude: a UserPromptSubmit hook in Claude Code's settings blocked the prompt: "
                + (self._hook_reason or one_line(result.result))
            )
        # The engine repairs an answer that does not match its schema, so that is no failure here.
        gave_up_on_schema = result.subtype == "error_max_structured_output_retries"
        if result.is_success or gave_up_on_schema or (self._cut_short and self.has_model_reply):
            return None
        return translate_failure(
            result, self._error_cause, self._resets_at, has_subscription=self._has_subscription()
        )


def _text_of(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", f"[{block.get('type')}]") for block in content)

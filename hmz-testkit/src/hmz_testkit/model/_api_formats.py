"""Format a step as each provider's API would send it: one JSON body, or server-sent events."""

import itertools
import json
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hmz_testkit.model._http import EVENT_STREAM, Reply
from hmz_testkit.model._script import Json, Step

_CONTEXT_ERROR = {
    "type": "invalid_request_error",
    "code": "context_length_exceeded",
    "message": "This model's maximum context length is 200000 tokens. "
    "However, your messages resulted in 200001 tokens.",
}


@dataclass(frozen=True)
class ApiFormat:
    """One API's replies.

    Attributes:
        body: Takes a step and the model's name.
        stream: Splits that body into events.
        overflow: Returns the error for a full context, given whether a stream was asked for.
    """

    body: Callable[[Step, str], Json]
    stream: Callable[[Json], Iterator[str]]
    overflow: Callable[[bool], Reply]


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


def _event(kind: str, **fields: object) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def _anthropic_message(step: Step, model: str) -> Json:
    block: Json = {"type": "text", "text": step.full_text}
    if step.tool:
        block = {"type": "tool_use", "id": _new_id("toolu"), "name": step.tool}
        block["input"] = step.arguments
    stop = "tool_use" if step.tool else "end_turn"
    return {
        "id": _new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [block],
        "stop_reason": "max_tokens" if step.is_truncated else stop,
        "usage": {
            "input_tokens": step.input - step.cached - step.cache_write,
            "cache_read_input_tokens": step.cached,
            "cache_creation_input_tokens": step.cache_write,
            "output_tokens": step.tokens,
        },
    }


def _anthropic_events(message: Json) -> Iterator[str]:
    [block], usage = message["content"], message["usage"]
    opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield _event("message_start", message=message | opening)
    if block["type"] == "tool_use":
        empty = block | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    else:
        empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
    yield _event("content_block_start", index=0, content_block=empty)
    yield _event("content_block_delta", index=0, delta=delta)
    yield _event("content_block_stop", index=0)
    stop = {"stop_reason": message["stop_reason"]}
    yield _event("message_delta", delta=stop, usage={"output_tokens": usage["output_tokens"]})
    yield _event("message_stop")


def _anthropic_overflow(streams: bool) -> Reply:
    message = "prompt is too long: 200001 tokens > 200000 maximum"
    error = {"type": "invalid_request_error", "message": message}
    return Reply.json({"type": "error", "error": error}, 400)


def _responses_item(step: Step) -> Json:
    if step.is_compaction:
        return {"type": "compaction", "id": _new_id("cmp"), "encrypted_content": step.text}
    if not step.tool:
        content = [{"type": "output_text", "text": step.full_text, "annotations": []}]
        message = {"type": "message", "id": _new_id("msg"), "status": "completed"}
        return message | {"role": "assistant", "content": content}
    namespace, _, name = step.tool.rpartition("/")
    call = {"id": _new_id("fc"), "call_id": _new_id("call"), "name": name, "status": "completed"}
    if namespace:
        call["namespace"] = namespace
    if "_raw" in step.arguments:
        return call | {"type": "custom_tool_call", "input": step.arguments["_raw"]}
    return call | {"type": "function_call", "arguments": json.dumps(step.arguments)}


def _responses_body(step: Step, model: str) -> Json:
    cache = {"cached_tokens": step.cached, "cache_write_tokens": step.cache_write}
    return {
        "id": _new_id("resp"),
        "object": "response",
        "created_at": 0,
        "status": "incomplete" if step.is_truncated else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if step.is_truncated else None,
        "model": model,
        "output": [_responses_item(step)],
        "usage": {
            "input_tokens": step.input,
            "input_tokens_details": cache,
            "output_tokens": step.tokens,
            "output_tokens_details": {"reasoning_tokens": step.reasoning},
            "total_tokens": step.input + step.tokens,
        },
    }


def _responses_events(response: Json) -> Iterator[str]:
    [item] = response["output"]
    opening: Json = {"status": "in_progress", "incomplete_details": None, "usage": None}
    numbers = itertools.count()

    def event(name: str, **fields: object) -> str:
        return _event(name, sequence_number=next(numbers), **fields)

    yield event("response.created", response=response | opening | {"output": []})
    if item["type"] == "message":
        text = item["content"][0]["text"]
        yield event("response.output_item.added", output_index=0, item=item | {"content": []})
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        yield event("response.output_text.delta", **place, delta=text)
    yield event("response.output_item.done", output_index=0, item=item)
    yield event(f"response.{response['status']}", response=response)


def _responses_overflow(streams: bool) -> Reply:
    if not streams:
        return _chat_overflow(streams)
    response = {"id": _new_id("resp"), "status": "failed", "error": _CONTEXT_ERROR}
    return Reply(_event("response.failed", response=response), content_type=EVENT_STREAM)


def _chat_completion(step: Step, model: str) -> Json:
    message: Json = {"role": "assistant", "content": step.full_text}
    if step.tool:
        function = {"name": step.tool, "arguments": json.dumps(step.arguments)}
        call = {"index": 0, "id": _new_id("call"), "type": "function", "function": function}
        message = {"role": "assistant", "tool_calls": [call]}
    finish = "length" if step.is_truncated else "tool_calls" if step.tool else "stop"
    return {
        "id": _new_id("chat"),
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": step.input,
            "prompt_tokens_details": {"cached_tokens": step.cached},
            "completion_tokens": step.tokens,
            "completion_tokens_details": {"reasoning_tokens": step.reasoning},
            "total_tokens": step.input + step.tokens,
        },
    }


def _chat_events(completion: Json) -> Iterator[str]:
    def chunk(delta: Json, finish: str | None, usage: Json | None) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        fields = {"object": "chat.completion.chunk", "choices": choices, "usage": usage}
        return f"data: {json.dumps(completion | fields)}\n\n"

    [choice] = completion["choices"]
    yield chunk(choice["message"], None, None)
    yield chunk({}, choice["finish_reason"], completion["usage"])
    yield "data: [DONE]\n\n"


def _chat_overflow(streams: bool) -> Reply:
    return Reply.json({"error": _CONTEXT_ERROR}, 400)


def _gemini_body(step: Step, model: str) -> Json:
    part: Json = {"text": step.full_text}
    if step.tool:
        part = {"functionCall": {"id": _new_id("call"), "name": step.tool, "args": step.arguments}}
    content = {"role": "model", "parts": [part]}
    finish = "MAX_TOKENS" if step.is_truncated else "STOP"
    return {
        "candidates": [{"index": 0, "content": content, "finishReason": finish}],
        "modelVersion": model,
        "usageMetadata": {
            "promptTokenCount": step.input,
            "cachedContentTokenCount": step.cached,
            "candidatesTokenCount": step.tokens - step.reasoning,
            "thoughtsTokenCount": step.reasoning,
            "totalTokenCount": step.input + step.tokens,
        },
    }


def _gemini_events(body: Json) -> Iterator[str]:
    [candidate] = body["candidates"]
    opening = {"candidates": [{"index": 0, "content": candidate["content"]}]}
    ending = {"candidates": [candidate | {"content": {"role": "model", "parts": [{"text": ""}]}}]}
    for chunk in (opening, body | ending):
        yield f"data: {json.dumps(chunk)}\n\n"


_GEMINI = ApiFormat(_gemini_body, _gemini_events, _chat_overflow)
_BY_PATH = {
    ":generateContent": _GEMINI,
    ":streamGenerateContent": _GEMINI,
    "/messages": ApiFormat(_anthropic_message, _anthropic_events, _anthropic_overflow),
    "/responses": ApiFormat(_responses_body, _responses_events, _responses_overflow),
    "/chat/completions": ApiFormat(_chat_completion, _chat_events, _chat_overflow),
}


def api_format_for(path: str) -> ApiFormat | None:
    """Return the format of the endpoint at `path`, or None if it does not generate replies."""
    return next((api for suffix, api in _BY_PATH.items() if path.endswith(suffix)), None)

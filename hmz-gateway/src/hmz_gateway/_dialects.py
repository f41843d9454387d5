"""The three model APIs: what a request can use, how to limit it, and what a reply says it used."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from hmz.plugins import Json, RequestBounds, Spend
from hmz_gateway._input_size import RequestInput

_LEAST_THINKING_BUDGET = 1024
_STANDARD_TIERS = (None, "auto", "default", "standard")
_NETWORK_TOOLS = ("web_search", "web_fetch", "x_search", "mcp", "builtin_function")


@dataclass
class ReplyProgress:
    """What a reply has said so far."""

    usage: Spend | None = None
    has_final_usage: bool = False
    has_hit_limit: bool = False
    has_failed: bool = False
    """Whether the provider ended it with an error."""
    is_over: bool = False
    output_bytes: int = 0


class Dialect(ABC):
    """One request, and its reply. A malformed one raises one of `MALFORMED`."""

    image_tokens: ClassVar[int] = 16_384
    """The most that an image is billed as."""
    limit_names: ClassVar[tuple[str, ...]]
    """The members that can limit output. A request that has none is given the first."""

    def __init__(self, request: Json) -> None:
        self.request = request
        self.reply = ReplyProgress()
        self._input = RequestInput(request)

    def bounds(self) -> RequestBounds:
        model = self.request.get("model")
        if not model or not isinstance(model, str):
            raise ValueError("it names no model")
        limits = [_positive(self.request, name) for name in self._given_limits]
        return RequestBounds(
            model=model if self._tier in _STANDARD_TIERS else f"{model} ({self._tier})",
            input_tokens=self._input.tokens(per_image=self.image_tokens),
            output_tokens=max(limits, default=None),
        )

    def changes(self, output_limit: int | None) -> Json:
        """Return the members to set, so that the reply keeps to this limit and reports usage."""
        if output_limit is None:
            return {}
        return {
            name: min(self.request.get(name) or output_limit, output_limit)
            for name in self._given_limits or self.limit_names[:1]
        }

    @property
    def uses_network(self) -> bool:
        """Whether it lets the provider search the web, fetch a page or call a server."""
        kinds = (str(tool.get("type")) for tool in self.request.get("tools") or ())
        has_option = self.request.get("mcp_servers") or "web_search_options" in self.request
        has_tool = any(kind.startswith(_NETWORK_TOOLS) for kind in kinds)
        return bool(has_option) or has_tool or self._input.has_url

    def is_for_client(self, event: Json) -> bool:
        """Return False for an event that only our `changes` asked for."""
        return True

    def ends_a_part(self, event: Json) -> bool:
        """Return True for an event after which a CLI keeps the text, or runs the tool call."""
        return False

    @abstractmethod
    def read_event(self, event: Json) -> None:
        """Update `reply` from the next event of a stream."""

    @abstractmethod
    def read_whole(self, reply: Json) -> None:
        """Update `reply` from a body that was not streamed."""

    @property
    def _tier(self) -> object:
        return self.request.get("service_tier")

    @property
    def _given_limits(self) -> list[str]:
        return [name for name in self.limit_names if self.request.get(name) is not None]


class Messages(Dialect):
    """Anthropic's Messages API."""

    image_tokens = 5000
    limit_names = ("max_tokens",)

    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._usage: Json = {}

    def bounds(self) -> RequestBounds:
        bounds = replace(super().bounds(), caches_for_an_hour=_caches_for_an_hour(self.request))
        if not (thinking := self._thinking_budget):
            return bounds
        # The budget must be below the limit, and changing it misses the prompt cache.
        return replace(
            bounds, least_output=_LEAST_THINKING_BUDGET + 1, preferred_output=thinking + 1
        )

    def changes(self, output_limit: int | None) -> Json:
        changes = super().changes(output_limit)
        if output_limit is not None and self._thinking_budget >= output_limit:
            budget = max(output_limit // 2, _LEAST_THINKING_BUDGET)
            changes["thinking"] = self.request["thinking"] | {"budget_tokens": budget}
        return changes

    def ends_a_part(self, event: Json) -> bool:
        return event.get("type") == "content_block_stop"

    def read_event(self, event: Json) -> None:
        reply = self.reply
        match event.get("type"):
            case "message_start":
                self._read_usage(event["message"].get("usage"))
            case "content_block_delta":
                reply.output_bytes += _text_bytes(event["delta"] | {"type": ""})
            case "message_delta":
                self.read_whole(event["delta"] | {"usage": event.get("usage")})
            case "message_stop":
                reply.is_over = True
            case "error":
                reply.is_over = reply.has_failed = True

    def read_whole(self, reply: Json) -> None:
        self._read_usage(reply.get("usage"))
        self.reply.has_final_usage = bool(reply.get("usage"))
        self.reply.has_hit_limit = reply.get("stop_reason") == "max_tokens"

    @property
    def _tier(self) -> object:
        return self.request.get("speed")

    @property
    def _thinking_budget(self) -> int:
        return _count(self.request, "thinking", "budget_tokens")

    def _read_usage(self, usage: Json | None) -> None:
        """A later count replaces an earlier one, unless it is null."""
        if not usage:
            return
        self._usage |= {name: value for name, value in usage.items() if value is not None}

        def total(*path: str) -> int:
            # Only `iterations` includes a compaction that the provider made.
            iterations = sum(_count(one, *path) for one in self._usage.get("iterations") or ())
            return max(iterations, _count(self._usage, *path))

        written = total("cache_creation_input_tokens")
        self.reply.usage = Spend(
            input_tokens=total("input_tokens"),
            output_tokens=total("output_tokens"),
            cache_read_tokens=total("cache_read_input_tokens"),
            cache_write_tokens=written,
            cache_write_1h_tokens=min(
                total("cache_creation", "ephemeral_1h_input_tokens"), written
            ),
            web_searches=total("server_tool_use", "web_search_requests"),
        )


class Responses(Dialect):
    """OpenAI's Responses API."""

    limit_names = ("max_output_tokens",)

    def bounds(self) -> RequestBounds:
        if self.request.get("background"):
            raise ValueError("a background response reports no usage")
        return replace(super().bounds(), least_output=16)

    def ends_a_part(self, event: Json) -> bool:
        return str(event.get("type")).endswith(".done")

    def read_event(self, event: Json) -> None:
        kind = str(event.get("type"))
        if kind.endswith(".delta"):
            self.reply.output_bytes += _text_bytes(event.get("delta"))
        elif kind in ("response.completed", "response.incomplete", "response.failed", "error"):
            self.read_whole(event.get("response") or {"status": "failed"})
            self.reply.is_over = True

    def read_whole(self, reply: Json) -> None:
        reason = (reply.get("incomplete_details") or {}).get("reason")
        self.reply.has_hit_limit = reason in ("max_output_tokens", "max_tokens")
        self.reply.has_failed = reply.get("status") == "failed"
        if usage := reply.get("usage"):
            searches = sum(
                one.get("type") == "web_search_call" for one in reply.get("output") or ()
            )
            self.reply.usage = replace(
                _openai_usage(usage, "input", "output"), web_searches=searches
            )
            self.reply.has_final_usage = True


class ChatCompletions(Dialect):
    """OpenAI's Chat Completions API, as other providers speak it too."""

    limit_names = ("max_completion_tokens", "max_tokens")
    _has_finished = False

    def bounds(self) -> RequestBounds:
        if self.request.get("n") not in (None, 1):
            raise ValueError("it asks for several replies at once")
        if not isinstance(self.request.get("stream_options") or {}, dict):
            raise ValueError("its stream_options is not an object")
        return super().bounds()

    def changes(self, output_limit: int | None) -> Json:
        changes = super().changes(output_limit)
        if self._lacks_usage:
            options = self.request.get("stream_options") or {}
            changes["stream_options"] = options | {"include_usage": True}
        return changes

    def is_for_client(self, event: Json) -> bool:
        return bool(event.get("choices") or not (event.get("usage") and self._lacks_usage))

    def read_event(self, event: Json) -> None:
        self.read_whole(event)
        # Some providers put a running count in every chunk.
        self.reply.has_final_usage &= self._has_finished
        for choice in event.get("choices") or ():
            self.reply.output_bytes += _text_bytes(choice.get("delta"))

    def read_whole(self, reply: Json) -> None:
        choice = (reply.get("choices") or [{}])[0]
        self._has_finished |= bool(choice.get("finish_reason"))
        self.reply.has_hit_limit |= choice.get("finish_reason") == "length"
        self.reply.has_failed |= bool(reply.get("error"))
        # Moonshot puts it in the choice.
        if usage := reply.get("usage") or choice.get("usage"):
            self.reply.usage = _openai_usage(usage, "prompt", "completion")
            self.reply.has_final_usage = True

    @property
    def _lacks_usage(self) -> bool:
        options = self.request.get("stream_options") or {}
        return bool(self.request.get("stream")) and not options.get("include_usage")


DIALECTS: dict[str, type[Dialect]] = {
    "/messages": Messages,
    "/responses": Responses,
    "/chat/completions": ChatCompletions,
}
"""By path, without `/v1`."""

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


def _openai_usage(usage: Json, input_name: str, output_name: str) -> Spend:
    all_input, details = _count(usage, f"{input_name}_tokens"), f"{input_name}_tokens_details"
    # Moonshot and DeepSeek each have a name of their own.
    read = max(
        _count(usage, details, "cached_tokens"),
        _count(usage, "cached_tokens"),
        _count(usage, "prompt_cache_hit_tokens"),
    )
    written = _count(usage, details, "cache_write_tokens")
    # xAI counts reasoning only in the total.
    output = max(_count(usage, f"{output_name}_tokens"), _count(usage, "total_tokens") - all_input)
    return Spend(
        input_tokens=max(all_input - read - written, 0),
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )


def _count(value: Any, *path: str) -> int:
    """Return the count at `path`, or zero if there is none."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return max(int(value), 0) if isinstance(value, int | float) else 0


def _positive(request: Json, name: str) -> int:
    value = request[name]
    if type(value) is not int or value < 1:
        raise ValueError(f"its {name} is {json.dumps(value)[:40]}, not a positive whole number")
    return value


def _text_bytes(value: object) -> int:
    if isinstance(value, dict | list):
        return sum(map(_text_bytes, value.values() if isinstance(value, dict) else value))
    return len(value.encode(errors="replace")) if isinstance(value, str) else 0


def _caches_for_an_hour(value: object) -> bool:
    if isinstance(value, dict):
        return value.get("ttl") == "1h" or any(map(_caches_for_an_hour, value.values()))
    return isinstance(value, list) and any(map(_caches_for_an_hour, value))

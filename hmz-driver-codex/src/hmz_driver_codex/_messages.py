"""Codex's usage, result and error messages, as types."""

from typing import Any

from pydantic import ConfigDict
from pydantic.alias_generators import to_camel

from hmz.plugins import TokenCount, WireMessage


class _Message(WireMessage):
    # The app server uses camelCase, and hooks use snake_case.
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class TokenUsage(_Message):
    """The tokens of one model response. `input_tokens` includes both cache counts."""

    input_tokens: TokenCount
    output_tokens: TokenCount
    cached_input_tokens: TokenCount
    cache_write_input_tokens: TokenCount


class _Total(_Message):
    total_tokens: TokenCount


class _ThreadUsage(_Message):
    total: _Total
    last: TokenUsage


class UsageUpdated(_Message):
    """`thread/tokenUsage/updated`: the thread's running total, and its last response."""

    turn_id: str
    token_usage: _ThreadUsage


class ResponseCompleted(_Message):
    """`rawResponse/completed`. If it has no usage, the running total still reports it."""

    usage: TokenUsage | None = None


class ResponseHookInput(_Message):
    """The input of the hook that runs after each model request. A failed one has no usage."""

    thread_id: str
    turn_id: str
    model: str | None = None
    token_usage: TokenUsage | None = None


class AgentMessage(_Message):
    """A completed `agentMessage` item."""

    text: str


class TurnError(_Message):
    """`codex_error_info` is the cause's name, or a mapping from that name to details."""

    message: str
    additional_details: str | None = None
    codex_error_info: str | dict[str, dict[str, Any]] | None = None

    @property
    def http_details(self) -> dict[str, Any] | None:
        """The cause's details, if it is a failed HTTP request."""
        causes = self.codex_error_info if isinstance(self.codex_error_info, dict) else {}
        return next((details for details in causes.values() if "httpStatusCode" in details), None)


class ErrorNotification(_Message):
    error: TurnError
    will_retry: bool


class TurnResult(_Message):
    id: str
    status: str
    error: TurnError | None = None


class TurnCompleted(_Message):
    turn: TurnResult


class _LimitWindow(_Message):
    used_percent: float
    resets_at: float | None = None


class RateLimits(_Message):
    """The account's usage limits, from `account/rateLimits/updated`."""

    primary: _LimitWindow | None = None
    secondary: _LimitWindow | None = None

    @property
    def resets_at(self) -> float | None:
        """When the last of the exhausted limits resets."""
        windows = [one for one in (self.primary, self.secondary) if one and one.used_percent >= 100]
        return max((one.resets_at for one in windows if one.resets_at), default=None)

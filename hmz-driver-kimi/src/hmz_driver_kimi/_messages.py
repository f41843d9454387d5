"""Kimi's usage, result and error messages, as types."""

from datetime import datetime
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from hmz.plugins import TokenCount, WireMessage


class _Message(WireMessage):
    model_config = ConfigDict(alias_generator=to_camel)


class TokenUsage(_Message):
    input_tokens: TokenCount = Field(alias="inputOther")
    output_tokens: TokenCount = Field(alias="output")
    cache_read_tokens: TokenCount = Field(alias="inputCacheRead")
    cache_write_tokens: TokenCount = Field(alias="inputCacheCreation")


class AgentUsage(_Message):
    """One agent's running totals. Kimi sends `{}` until the agent's first request."""

    by_model: dict[str, TokenUsage] = Field(default_factory=dict)
    total: TokenUsage | None = None
    current_turn: TokenUsage | None = None

    @model_validator(mode="after")
    def _require_models_with_a_total(self) -> Self:
        if self.total and not self.by_model:
            raise ValueError("`byModel` is missing")
        return self


class StatusUpdate(_Message):
    """An `agent.status.updated` event that has usage. `model` is the current model's alias."""

    agent_id: str
    usage: AgentUsage
    model: str = ""


class TextDelta(_Message):
    """An `assistant.delta` event."""

    agent_id: str
    delta: str


class _ErrorDetails(_Message):
    status_code: int | None = None


class TurnError(_Message):
    code: str = ""
    name: str = ""
    message: str = ""
    details: _ErrorDetails | None = None


class TurnResult(_Message):
    """A `turn.ended` or `prompt.completed` event."""

    reason: str
    error: TurnError | None = None
    stop_reason: str | None = None
    """The guard that ended a completed turn, if one did."""


class _LimitWindow(_Message):
    used_ratio: float
    reset_at: datetime | None = None


class Quota(_Message):
    """A subscription's limits, from its usage page."""

    usages: dict[str, _LimitWindow]

    @property
    def resets_at(self) -> float | None:
        """When the last of the exhausted limits resets."""
        resets = [one.reset_at for one in self.usages.values() if one.used_ratio >= 1]
        return max((one.timestamp() for one in resets if one), default=None)


class Retry(_Message):
    """A `turn.step.retrying` event."""

    agent_id: str
    delay_ms: float
    failed_attempt: int
    max_attempts: int
    status_code: int | None = None
    error_message: str | None = None


class HttpReply(_Message):
    """A reply from `kimi web`. Only `code` 0 is a success, whatever the HTTP status."""

    code: int | str | None = None
    msg: str | None = None
    message: str | None = None
    data: Any = None

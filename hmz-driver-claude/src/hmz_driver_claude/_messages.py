"""Claude Code's usage and result messages, as types."""

from typing import Any, Self

from pydantic import Field, StrictBool, model_validator

from hmz.plugins import Cost, TokenCount, WireMessage

COST_FIELD = "costUSD"


class ModelUsage(WireMessage):
    """One model's running totals in one process."""

    input_tokens: TokenCount = Field(alias="inputTokens")
    output_tokens: TokenCount = Field(alias="outputTokens")
    cache_read_tokens: TokenCount = Field(alias="cacheReadInputTokens")
    cache_write_tokens: TokenCount = Field(alias="cacheCreationInputTokens")
    cost: Cost = Field(default=None, alias="costUSD")
    canonical_model: str | None = Field(default=None, alias="canonicalModel")


class _SessionUsage(WireMessage):
    by_model: dict[str, ModelUsage] = Field(alias="model_usage")


class UsageReply(WireMessage):
    """The reply to a `get_usage` request."""

    session: _SessionUsage


class ResultUsage(WireMessage):
    """The totals in a `result` message."""

    by_model: dict[str, ModelUsage] = Field(alias="modelUsage")


class PromptEnding(WireMessage):
    """Why a prompt never reached the model."""

    kind: str


class Result(WireMessage):
    """The outcome in a `result` message. A provider's failure has the subtype "success" too."""

    subtype: str
    is_error: StrictBool
    result: str | None = None
    structured_output: Any = None
    errors: list[str] | None = None
    api_error_status: int | None = None
    startup_failure_reason: str | None = None
    terminal_reason: str | None = None
    prompt_ending: PromptEnding | None = None

    @property
    def is_success(self) -> bool:
        return self.subtype == "success" and not self.is_error

    @model_validator(mode="after")
    def _require_text_on_success(self) -> Self:
        if self.is_success and self.result is None:
            raise ValueError("a successful result must have a `result` field")
        return self


class RateLimit(WireMessage):
    """A subscription's usage limit, from a `rate_limit_event`."""

    status: str | None = None
    resets_at: float | None = Field(default=None, alias="resetsAt")

"""The usage, result and error messages of ACP, Qwen Code and the bridges, as types."""

from pydantic import Field

from hmz.plugins import Cost, TokenCount, WireMessage


class PromptResult(WireMessage):
    """The reply to `session/prompt`."""

    stop_reason: str = Field(alias="stopReason")


class PromptUsage(WireMessage):
    """The `usage` in the reply to `session/prompt`."""

    input: TokenCount = Field(alias="inputTokens")
    output: TokenCount = Field(alias="outputTokens")
    total: TokenCount | None = Field(default=None, alias="totalTokens")
    thought: TokenCount | None = Field(default=None, alias="thoughtTokens")
    cache_read: TokenCount | None = Field(default=None, alias="cachedReadTokens")
    cache_write: TokenCount | None = Field(default=None, alias="cachedWriteTokens")


class SessionCost(WireMessage):
    """The `cost` in a `usage_update`: that of the whole session so far."""

    amount: Cost = None
    currency: str = ""


class TextContent(WireMessage):
    """A message chunk's content, if its type is "text"."""

    text: str


class RequestUsage(WireMessage):
    """Qwen's `_meta.usage`: the tokens of one request. `prompt` includes `cached`."""

    prompt: TokenCount = Field(alias="inputTokens")
    total: TokenCount = Field(alias="totalTokens")
    # Left out if the provider gave no such count. The session's totals always have it.
    cached: TokenCount = Field(default=0, alias="cachedReadTokens")


class TokenTotals(WireMessage):
    prompt: TokenCount
    total: TokenCount
    cached: TokenCount


class _ModelTotals(WireMessage):
    tokens: TokenTotals


class SessionTotals(WireMessage):
    """The reply to `Profile.totals_method`."""

    models: dict[str, _ModelTotals]


class BridgeUsage(WireMessage):
    """`_hmz/spent`: one request's usage. `cost` is null if opencode has no price for the model."""

    model: str = ""
    input_tokens: TokenCount
    output_tokens: TokenCount
    cache_read_tokens: TokenCount
    cache_write_tokens: TokenCount
    cost: Cost = None


class BridgeFailure(WireMessage):
    """`_hmz/failed`: the HTTP status of the provider's error, if there was one."""

    status: int | None = None


class BridgeLimit(WireMessage):
    """`_hmz/limited`: opencode is about to wait `seconds` for a usage limit to reset."""

    message: str
    seconds: float

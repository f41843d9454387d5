"""Copilot's usage and error messages."""

from dataclasses import replace

from pydantic import Field

from hmz.flows import HarnessError, HarnessRefused, HarnessThrottled, HarnessUnrecoverable
from hmz.plugins import Spend, TokenCount, WireMessage, failure_for_status, one_line

_ERROR_BY_TYPE: dict[str, type[HarnessError]] = {
    "authentication": HarnessRefused,
    "authorization": HarnessRefused,
    "quota": HarnessThrottled,
    "rate_limit": HarnessThrottled,
    "context_limit": HarnessUnrecoverable,
    "policy": HarnessUnrecoverable,
}
# These come with the type "query" and no status, as a broken connection does.
_ERROR_BY_TEXT: dict[str, type[HarnessError]] = {
    "No GitHub OAuth token": HarnessRefused,
    "exceeds the model's prompt budget": HarnessUnrecoverable,
}


class Usage(WireMessage):
    model: str
    input_tokens: TokenCount = Field(alias="inputTokens")
    """Including cache reads and writes."""
    output_tokens: TokenCount = Field(alias="outputTokens")
    # Optional in Copilot's schema. Without them, cached tokens are priced as plain input.
    cache_read_tokens: TokenCount = Field(default=0, alias="cacheReadTokens")
    cache_write_tokens: TokenCount = Field(default=0, alias="cacheWriteTokens")

    def spend(self) -> Spend:
        uncached = self.input_tokens - self.cache_read_tokens - self.cache_write_tokens
        return replace(Spend(**self.model_dump()), input_tokens=max(uncached, 0))


class Message(WireMessage):
    content: str


class Error(WireMessage):
    kind: str = Field(alias="errorType")
    message: str
    status: int | None = Field(default=None, alias="statusCode")

    def failure(self) -> HarnessError:
        message = one_line(self.message)
        for text, kind in _ERROR_BY_TEXT.items():
            if self.status is None and text in message:
                return kind(message)
        if self.kind in _ERROR_BY_TYPE:
            return _ERROR_BY_TYPE[self.kind](message)
        return failure_for_status(self.status, message)

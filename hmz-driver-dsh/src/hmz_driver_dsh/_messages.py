"""The messages that the driver depends on, and what they mean to hmz."""

import time

from pydantic import Field

from hmz.flows.errors import (
    HarnessDropped,
    HarnessError,
    HarnessRefused,
    HarnessThrottled,
    HarnessUnrecoverable,
    ModelUnavailable,
)
from hmz.plugins import Spend, TokenCount, WireMessage, failure_for_status, one_line

_ERROR_BY_CODE: dict[str, type[HarnessError]] = {
    **dict.fromkeys(("AUTH", "QUOTA", "INVALID_CREDENTIAL", "MISSING_CREDENTIAL"), HarnessRefused),
    **dict.fromkeys(("ACCOUNT_SIGN_IN_REQUIRED", "ACCOUNT_TOKEN_INVALID"), HarnessRefused),
    **dict.fromkeys(("UNKNOWN_MODEL", "MODEL_UNSUPPORTED"), ModelUnavailable),
    **dict.fromkeys(("SERVER", "TIMEOUT", "TRANSPORT"), HarnessDropped),
    **dict.fromkeys(("STREAM_CLOSED", "EMPTY_RESPONSE"), HarnessDropped),
}


class Usage(WireMessage):
    input: TokenCount = Field(alias="inputTokens")
    output: TokenCount = Field(alias="outputTokens")
    # dsh leaves these out when the provider does.
    cache_read: TokenCount = Field(default=0, alias="cacheReadTokens")
    cache_write: TokenCount = Field(default=0, alias="cacheWriteTokens")

    def spend(self, model: str) -> Spend:
        return Spend(
            model=model,
            input_tokens=self.input,
            output_tokens=self.output,
            cache_read_tokens=self.cache_read,
            cache_write_tokens=self.cache_write,
        )


class _Part(WireMessage):
    type: str
    text: str = ""


class Message(WireMessage):
    content: list[_Part]

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content if part.type == "text")


class _Error(WireMessage):
    message: str
    code: str
    status: int | None = None
    retry_after_ms: float | None = Field(default=None, alias="providerRetryAfterMs")


class Ending(WireMessage):
    """Why one of dsh's turns ended. A goal has one for each round."""

    kind: str
    error: _Error | None = None

    def failure(self) -> HarnessError | None:
        if self.kind in ("completed", "max-tokens"):
            return None
        if (error := self.error) is None:
            return HarnessUnrecoverable(f"dsh ended the turn as {self.kind!r}")
        message = f"dsh: {one_line(error.message)}"
        if error.code == "RATE_LIMIT":
            wait = error.retry_after_ms
            return HarnessThrottled(message, resets_at=time.time() + wait / 1000 if wait else None)
        if kind := _ERROR_BY_CODE.get(error.code):
            return kind(message)
        if error.status:
            return failure_for_status(error.status, message)
        return HarnessUnrecoverable(message)

"""The messages that the driver depends on, and what they mean to hmz."""

import re
from typing import Any

from pydantic import Field

from hmz.flows.errors import HarnessError, HarnessRefused, HarnessUnrecoverable
from hmz.plugins import (
    Cost,
    Spend,
    TokenCount,
    WireMessage,
    failure_for_plan,
    failure_for_status,
    one_line,
)

_LEADING_STATUS = re.compile(r"[45]\d\d\b")
_NO_LOGIN = re.compile(r"No API key|No model selected|No models available|Authentication failed")


class _Dollars(WireMessage):
    total: Cost = None


class Usage(WireMessage):
    input: TokenCount
    output: TokenCount
    cache_read: TokenCount = Field(alias="cacheRead")
    cache_write: TokenCount = Field(alias="cacheWrite")
    cost: _Dollars = _Dollars()

    def spend(self, model: str) -> Spend | None:
        if not (self.input or self.output or self.cache_read or self.cache_write):
            return None
        return Spend(
            model=model,
            input_tokens=self.input,
            output_tokens=self.output,
            cache_read_tokens=self.cache_read,
            cache_write_tokens=self.cache_write,
            # Zero means that the CLI has no price for the model.
            cost=self.cost.total or None,
        )


class _Part(WireMessage):
    type: str
    text: str = ""


class Content(WireMessage):
    content: list[_Part]

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content if part.type == "text")


class Reply(Content):
    provider: str
    model: str
    usage: Usage
    stop_reason: str = Field(alias="stopReason")
    error: str = Field(default="", alias="errorMessage")
    status: int | None = Field(default=None, alias="errorStatus")

    def failure(self, cli: str, http_status: int | None) -> HarnessError | None:
        """Return the error if the request failed. `http_status` is that of its last response."""
        if self.stop_reason not in ("error", "aborted"):
            return None
        message = f"{cli}: {one_line(self.error or self.stop_reason)}"
        if self.stop_reason == "aborted":
            return HarnessUnrecoverable(message)
        leading = _LEADING_STATUS.match(self.error)
        status = self.status or (int(leading[0]) if leading else http_status)
        if status is None and _NO_LOGIN.search(self.error):
            return HarnessRefused(message)
        return failure_for_plan(message) or failure_for_status(status, message)


class Model(WireMessage):
    provider: str
    id: str
    input: list[str]


class State(WireMessage):
    session_file: str = Field(alias="sessionFile")
    model: Model | None = None


def failure_for_command(cli: str, error: Any) -> HarnessError:
    """Return the error for a command that the CLI refused. It gives only a text."""
    kind = HarnessRefused if _NO_LOGIN.search(str(error)) else HarnessUnrecoverable
    return kind(f"{cli}: {one_line(error)}")

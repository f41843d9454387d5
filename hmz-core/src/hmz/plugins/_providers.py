"""Where a CLI sends its model requests, and where a plugin wants them sent instead."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Provider:
    """The model API that a CLI would use, given the user's settings and account.

    It speaks Anthropic's Messages API, or OpenAI's Chat Completions or Responses API.
    """

    base_url: str
    """In the form that the CLI takes: it appends a path such as `/v1/messages` or `/responses`."""
    api_key: str | None = field(default=None, repr=False)
    """None if the CLI has a login, which it keeps and sends itself, or needs no key."""
    takes_output_limit: bool = True
    """False if it rejects a request that limits its output."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """Those that the user's own settings for the CLI set, such as a proxy or a certificate."""


@dataclass(frozen=True, kw_only=True)
class ModelEndpoint:
    """What one session uses in place of its `Provider`."""

    base_url: str = field(repr=False)
    """Replaces `Provider.base_url`. It is plain HTTP, on the loopback of the session's machine."""
    token: str | None = field(default=None, repr=False)
    """Replaces `Provider.api_key`, and is None only if that is."""

"""`ScriptedModel`, which chooses the reply to each request."""

import json
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from hmz.plugins import Spend
from hmz_testkit.model._api_formats import ApiFormat, api_format_for
from hmz_testkit.model._http import EVENT_STREAM, Reply, Server
from hmz_testkit.model._requests import (
    ModelRequest,
    compaction,
    fill_in,
    goal_verdict,
    script_progress,
)
from hmz_testkit.model._script import ScriptError, Step, parse


class ScriptedModel:
    """Serves a scripted model on a free loopback port, in threads, inside a `with` block.

    Args:
        record: Called with each request, instead of adding it to `requests`.

    Attributes:
        requests: Every request received, oldest first.
        output_tokens: The tokens served to agents and to Claude Code's goal judge, including
            replies that were dropped midway and the summary that follows an overflow.
        served: The usage of every reply, oldest first, the CLI's own requests' included. It is what
            a provider would bill, whether or not the reply arrived.
        default_script: The script for prompts that hold none, or a function that returns one
            for a request.
    """

    def __init__(self, record: Callable[[ModelRequest], object] | None = None) -> None:
        self.requests: list[ModelRequest] = []
        self.default_script: str | Callable[[ModelRequest], str] = ""
        self.output_tokens = 0
        self.served: list[Spend] = []
        self._record = record or self.requests.append
        self._tries: Counter[tuple[str, int]] = Counter()
        self._limit_resets: dict[tuple[str, int], int] = {}
        self._has_overflowed = False
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        self._server = Server(self.answer)
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._server.close()

    @property
    def url(self) -> str:
        """The base URL, without `/v1`."""
        return self._server.url

    @property
    def agent_requests(self) -> list[ModelRequest]:
        """The requests that belong to turns, without the CLI's own, such as for a title."""
        return [one for one in self.requests if api_format_for(one.path) and one.tools]

    def answer(self, request: ModelRequest) -> Reply:
        """Record a request and return its reply, as if it had arrived at `url`."""
        with self._lock:
            self._record(request)
        api = api_format_for(request.path)
        if api is None:  # A token-counting endpoint.
            return Reply.json({"input_tokens": Step.input, "totalTokens": Step.input})
        if unscripted := goal_verdict(request) or compaction(request):
            return _response(api, self._serve(unscripted, request), request)
        if not request.tools:
            step = self._serve(Step(), request, is_counted=self._has_overflowed)
            return _response(api, step, request)
        script, done = script_progress(request)
        if not script:
            default = self.default_script
            script = default(request) if callable(default) else default
        try:
            steps = parse(script, request.tools)
        except ScriptError as error:
            return _error(400, "invalid_request_error", str(error))
        step = steps[min(done, len(steps) - 1)]
        fill_in(step, request)
        self._closed.wait(step.sleep)
        with self._lock:
            self._tries[script, done] += 1
            tries = self._tries[script, done]
            reset = self._limit_resets.setdefault(
                (script, done), math.ceil(time.time() + step.limit)
            )
        if step.limit and time.time() < reset:
            return _usage_limit(reset)
        if tries <= step.failures:
            headers = {"retry-after": "1"} if step.status == 429 else {}
            return _error(step.status, "scripted_error", f"scripted HTTP {step.status}", headers)
        refusals = step.failures + step.overflows
        if tries <= refusals:
            self._has_overflowed = True
            return api.overflow(request.streams)
        step = self._serve(step, request)
        return _response(api, step, request, dropped=tries <= refusals + step.drops)

    def _serve(self, step: Step, request: ModelRequest, *, is_counted: bool = True) -> Step:
        """Return `step`, cut at the request's output limit, and log its usage."""
        if (limit := request.output_limit) and step.tokens > limit:
            reasoning = min(step.reasoning, limit)
            step = replace(step, tokens=limit, reasoning=reasoning, is_truncated=True)
        usage = Spend(
            model=request.model,
            input_tokens=step.input - step.cached - step.cache_write,
            output_tokens=step.tokens,
            cache_read_tokens=step.cached,
            cache_write_tokens=step.cache_write,
        )
        with self._lock:
            self.served.append(usage)
            if is_counted:
                self.output_tokens += step.tokens
                self._has_overflowed = False
        return step


def _response(api: ApiFormat, step: Step, request: ModelRequest, dropped: bool = False) -> Reply:
    body = api.body(step, request.model)
    if request.streams:
        content_type, pieces = EVENT_STREAM, list(api.stream(body))
    else:
        text = json.dumps(body)
        content_type, pieces = "application/json", [text[:1], text[1:]]
    sent = len(pieces) // 2 if dropped else len(pieces)
    return Reply("".join(pieces[:sent]), content_type=content_type, unsent="".join(pieces[sent:]))


def _error(
    status: int, kind: str, message: str, headers: dict[str, str] | None = None, **details: int
) -> Reply:
    error = {"type": kind, "message": message, **details}
    return Reply.json({"type": "error", "error": error}, status, headers)


def _usage_limit(reset: int) -> Reply:
    """Return a subscription's usage-limit error, in a form that Claude Code and Codex both read."""
    headers = {
        "retry-after": str(math.ceil(reset - time.time())),
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
        "anthropic-ratelimit-unified-reset": str(reset),
        "x-codex-primary-used-percent": "100",
        "x-codex-primary-window-minutes": "300",
        "x-codex-primary-reset-at": str(reset),
    }
    return _error(429, "usage_limit_reached", "scripted usage limit", headers, resets_at=reset)

"""Passing a reply on to the CLI as it arrives, and settling its request from its usage."""

import json
import logging
import re
from dataclasses import replace

import httpcore

from hmz.plugins import Admission, RequestBounds, Spend
from hmz_gateway._dialects import MALFORMED, Dialect
from hmz_gateway._http_server import Client, Headers, Refusal

logger = logging.getLogger("hmz.gateway")

_EVENT_END = re.compile(rb"\r?\n\r?\n")
_DATA = re.compile(rb"^data: ?([^\r\n]*)", re.MULTILINE)
_KEEP_ALIVES = ("ping", "keepalive")
# For a reply whose usage never came. The bound on input is about twice its real size.
_BYTES_PER_TOKEN, _BOUND_PER_TOKEN = 4, 2


class MeteredReply:
    """The reply to one admitted request. Whatever happens, call `settle` at the end."""

    def __init__(
        self, client: Client, dialect: Dialect, bounds: RequestBounds, admission: Admission
    ) -> None:
        self._client = client
        self._dialect = dialect
        self._bounds = bounds
        self._admission = admission
        self._withheld = b""

    async def relay(self, response: httpcore.Response, headers: Headers) -> None:
        """Pass on a successful response. One that our limit cut is broken off, as if dropped."""
        # The ChatGPT backend streams without naming a content type.
        content_type = next(
            (value for name, value in headers if name.lower() == b"content-type"), b""
        )
        if b"event-stream" in content_type or (
            not content_type and self._dialect.request.get("stream")
        ):
            await self._client.start_reply(response.status, headers)
            await self._relay_events(response)
            return
        body = await response.aread()
        try:
            self._dialect.read_whole(json.loads(body))
        except MALFORMED:
            logger.debug("a reply could not be read", exc_info=True)
        self.settle()
        if self._is_cut:
            raise Refusal(503, "api_error", "the reply was cut at its share of the budget")
        await self._client.reply(response.status, headers, body)

    def settle(self) -> None:
        """Charge the provider's own count, or else an estimate from what has arrived."""
        reply = self._dialect.reply
        if reply.has_final_usage:
            self._admission.settle(reply.usage, "cut" if self._is_cut else "whole")
        elif reply.has_failed and not (reply.usage or reply.output_bytes):
            self._admission.settle(None)
        elif self._is_cut:
            spend = replace(self._estimate(), output_tokens=self._admission.output_limit or 0)
            self._admission.settle(spend, "cut")
        else:
            # A provider that ends a reply with an error has served no more than it sent.
            self._admission.settle(self._estimate(), "whole" if reply.has_failed else "lost")

    async def _relay_events(self, response: httpcore.Response) -> None:
        pending = b""
        async for chunk in response.aiter_stream():
            # The end of an event can begin in the chunk before.
            searched, start, ready = max(len(pending) - 3, 0), 0, []
            pending += chunk
            for end in _EVENT_END.finditer(pending, searched):
                ready.append(self._take(pending[start : end.end()]))
                start = end.end()
            pending = pending[start:]
            await self._client.write(b"".join(ready))
        last = self._take(pending)
        self.settle()
        if not self._is_cut:
            await self._client.write(last + self._withheld)
            await self._client.end_reply()

    def _take(self, raw: bytes) -> bytes:
        """Read one event, and return the bytes that the CLI may have now."""
        dialect, reply = self._dialect, self._dialect.reply
        data = b"\n".join(_DATA.findall(raw))
        ends_a_part, is_keep_alive = False, not data
        if data == b"[DONE]":
            reply.is_over = True
        elif data:
            try:
                event = json.loads(data)
                dialect.read_event(event)
                ends_a_part = dialect.ends_a_part(event)
                is_keep_alive = event.get("type") in _KEEP_ALIVES
                raw = raw if dialect.is_for_client(event) else b""
            except MALFORMED:
                logger.debug("an event could not be read", exc_info=True)
        if reply.is_over:
            self.settle()
        if is_keep_alive and not reply.is_over:
            # It says nothing about what is withheld, and the CLI may time out without it.
            return raw
        self._withheld += raw
        # Only what follows a part says whether our limit cut it.
        is_unsure = (ends_a_part or reply.has_hit_limit) and not reply.is_over
        if self._is_cut or (is_unsure and self._admission.output_limit is not None):
            return b""
        ready, self._withheld = self._withheld, b""
        return ready

    @property
    def _is_cut(self) -> bool:
        """Whether it ended at our limit, and not far below that at one of the model's own."""
        reply, limit = self._dialect.reply, self._admission.output_limit
        if limit is None or not reply.has_hit_limit:
            return False
        return not (reply.usage and reply.has_final_usage and reply.usage.output_tokens < limit / 2)

    def _estimate(self) -> Spend:
        reply = self._dialect.reply
        spend = reply.usage or Spend(
            input_tokens=(self._bounds.input_tokens or 0) // _BOUND_PER_TOKEN
        )
        seen = min(
            reply.output_bytes // _BYTES_PER_TOKEN,
            self._admission.output_limit or reply.output_bytes,
        )
        return replace(spend, output_tokens=max(spend.output_tokens, seen))

"""One turn: translating the CLI's updates into listener calls, and answering its requests."""

import logging
import re
import time
from collections.abc import Collection

from hmz.flows.errors import HarnessDropped, HarnessThrottled, HarnessUnrecoverable
from hmz.plugins import (
    TURN_STOPPED,
    Answer,
    Json,
    RpcError,
    Services,
    Spend,
    TurnListener,
    TurnStatus,
    UsageReporter,
    Waiter,
    failure_for_images,
    failure_for_mcp_server,
    one_line,
)
from hmz_driver_acp._failures import translate_failure
from hmz_driver_acp._messages import BridgeFailure, BridgeLimit, TextContent
from hmz_driver_acp._profile import Profile
from hmz_driver_acp._tools import ToolCalls

logger = logging.getLogger("hmz.driver.acp")

CANCELLED: Json = {"outcome": {"outcome": "cancelled"}}
LOOP_DETECTED = "_loop_detected"
"""A stop reason of our own, for what Qwen reports as an error."""
_CUT_SHORT_BY_STOP_REASON = {
    "max_tokens": "it reached the output limit",
    "max_turn_requests": "it reached the CLI's limit on requests in a turn",
    LOOP_DETECTED: "the CLI stopped it for repeated or too many tool calls",
}


class Turn:
    """Collects the answer from the CLI's updates. Create it in the turn's task.

    A turn may need several prompts, because a rejection can end one and carries no reason.
    """

    def __init__(
        self,
        profile: Profile,
        listener: TurnListener,
        services: Services,
        mcp_servers: Collection[str] = (),
    ) -> None:
        self.listener = listener
        prefixes = {profile.mcp_tool_format.format(server=one, tool=""): one for one in mcp_servers}
        self.tools = ToolCalls(listener, services, prefixes)
        self.has_unsent_images = False
        self.usage = UsageReporter(listener, profile.name)
        self.status = TurnStatus()
        # The pending `session/prompt` fails if the process dies, so no failure is needed here.
        self.waiter = Waiter(lambda: None)
        self.http_status: int | None = None
        """The HTTP status of the provider's failure, if the CLI reports it separately."""
        self.awaits_usage = profile.reports_usage
        """Whether the CLI may have sent a model request whose usage it has yet to report."""
        self._profile = profile
        self._has_spent = False
        self._hit_output_limit = False
        self._chunks: list[str] = []
        self._message_id: str | None = None
        self._last_text = ""
        self._used_tools = False
        self._unsent_reasons: list[str] = []

    @property
    def has_replies(self) -> bool:
        return bool(self._used_tools or self._last_text)

    def spent(self, spend: Spend | None) -> None:
        if spend is not None:
            self._has_spent, self.awaits_usage = True, False
            self.usage.report(spend)
            self.waiter.wake()

    def handle(self, method: str, params: Json) -> None:
        cli = self._profile.name
        match method, params:
            case "session/update", {"update": dict(update)}:
                self._on_update(update)
            case "_hmz/failed", _:
                self.http_status = BridgeFailure.parse(params, cli=cli, what="error").status
            case "_hmz/retrying", {"message": reason}:
                self.listener.notice(f"{cli} is retrying: {reason}")
            case "_hmz/limited", _:
                # The engine decides whether a wait this long fits the budget.
                limit = BridgeLimit.parse(params, cli=cli, what="usage limit")
                message = f"{cli}: {one_line(limit.message)}"
                resets_at = time.time() + limit.seconds
                self.status.failure = HarnessThrottled(message, resets_at=resets_at)
                self.waiter.wake()
            case "_hmz/spent" | "_hmz/truncated", _:
                self._hit_output_limit = method == "_hmz/truncated"
            case "_hmz/restarted", _:
                self._chunks.clear()

    def check_request(self, request: Json) -> str | None:
        """Answer the bridge before a model request: None, or a reason not to send it."""
        cli = self._profile.name
        match request:
            case {"missingServer": {"name": name} as server}:
                self.status.failure = failure_for_mcp_server(cli, name, server.get("error"))
            case {"textOnlyModel": model} if self.has_unsent_images:
                hint = 'add "image" to its modalities.input in your settings'
                self.status.failure = failure_for_images(cli, model, hint)
            case _:
                self.awaits_usage, self.has_unsent_images = True, False
                return None
        self.waiter.wake()
        return TURN_STOPPED

    async def answer_permission(self, request: Json) -> Json:
        """Return the answer to `session/request_permission`."""
        call, refusal = await self.tools.check(request.get("toolCall") or {})
        if self.status.is_stopping:
            return CANCELLED
        if refusal is not None:
            self._unsent_reasons.append(
                f"Your {call.name} call was refused, and did not run: {refusal}"
            )
        return permission_outcome(request, allow=refusal is None)

    def next_prompt(self) -> str | None:
        """Return a prompt with the reasons for any rejections since the last prompt."""
        if not self._unsent_reasons:
            return None
        self.end_message()
        reasons, self._unsent_reasons = self._unsent_reasons, []
        return "\n".join([*reasons, "Carry on with your task."])

    def answer(self, stop_reason: str) -> Answer:
        """Return the turn's answer, or raise if it has none."""
        self._raise_if_not_sent(stop_reason)
        self._raise_if_error_report()
        cli, text = self._profile.name, self.end_message()
        if stop_reason == "end_turn" and self._hit_output_limit:
            stop_reason = "max_tokens"
        if stop_reason == "cancelled":
            raise HarnessDropped(f"{cli} cancelled the turn, though hmz did not ask it to")
        if stop_reason == "refusal":
            raise HarnessUnrecoverable(f"{cli}: the model refused to continue")
        if stop_reason != "end_turn":
            if not self.has_replies:
                raise HarnessUnrecoverable(f"{cli} stopped with no answer: {stop_reason}")
            if stop_reason not in _CUT_SHORT_BY_STOP_REASON:
                raise HarnessUnrecoverable(f"{cli} stopped for an unknown reason: {stop_reason}")
        cut_short = _CUT_SHORT_BY_STOP_REASON.get(stop_reason, "")
        if not (text or cut_short or (self._used_tools and self._profile.reports_failures)):
            raise HarnessDropped(
                f"{cli} ended the turn with no answer: its provider may be failing"
            )
        profile = self._profile
        if profile.reports_usage or profile.has_bridge or profile.reports != "nothing":
            self.usage.warn_if_nothing_reported()
        return Answer(self._last_text, cut_short=cut_short)

    def end_message(self) -> str:
        """Report the message that has been streaming, and return its text."""
        text = "".join(self._chunks)
        self._chunks.clear()
        if not text.strip():
            return ""
        self._last_text = text
        self.listener.said(text)
        return text

    def _raise_if_error_report(self) -> None:
        pattern, text = self._profile.failure_pattern, "".join(self._chunks).strip()
        if pattern and re.match(pattern, text):
            raise translate_failure(self._profile.name, RpcError(text))

    def _raise_if_not_sent(self, stop_reason: str) -> None:
        """Raise if the only message is the CLI's own, saying why the model was never asked."""
        if self._has_spent or not self._profile.reports_usage:
            return
        cli, prefix = self._profile.name, self._profile.blocked_prompt_prefix
        text = one_line("".join(self._chunks))
        if prefix and text.startswith(prefix):
            raise HarnessUnrecoverable(
                f"{cli}: a UserPromptSubmit hook blocked the prompt: {text.removeprefix(prefix)}"
            )
        if stop_reason == "max_tokens" and text:
            raise HarnessUnrecoverable(f"{cli}: {text}")

    def _on_update(self, update: Json) -> None:
        meta = update.get("_meta") or {}
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": dict(content)}:
                if content.get("type", "text") != "text":
                    return
                text = TextContent.parse(content, cli=self._profile.name, what="message").text
                # Qwen marks text that comes from a subagent or from the CLI itself.
                if text and not (meta.get("parentToolCallId") or meta.get("qwenDiscreteMessage")):
                    self._add_chunk(text, update.get("messageId"))
            case {"sessionUpdate": "tool_call" | "tool_call_update" as kind}:
                if kind == "tool_call":
                    self.end_message()
                self._used_tools = True
                if self._profile.reports_usage:
                    self.awaits_usage = update.get("status") in ("completed", "failed")
                self.tools.update(update)
            case _:
                logger.debug("skipped a %r update", update.get("sessionUpdate"))

    def _add_chunk(self, text: str, message_id: str | None) -> None:
        if message_id != self._message_id:
            self.end_message()
            self._message_id = message_id
        self._chunks.append(text)
        self.listener.saying(text)


def permission_outcome(request: Json, *, allow: bool) -> Json:
    """Return the answer to `session/request_permission` that allows or rejects this one call."""
    # Never `reject_always`, and `allow_always` last: a CLI writes those into its settings.
    for kind in ("allow_once", "allow_always") if allow else ("reject_once",):
        for option in request.get("options") or ():
            if option.get("kind") == kind:
                return {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}
    return CANCELLED

"""One Claude Code process: its messages, its control requests in both directions, and its usage."""

import asyncio
import itertools
import logging
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Protocol

from hmz.flows.errors import FlowException, HarnessKilled
from hmz.plugins import (
    Image,
    Json,
    JsonLines,
    Process,
    Services,
    SetupWarnings,
    Spend,
    Waiter,
    failure_to_start,
    one_line,
    suppress_and_log,
)
from hmz_driver_claude._cost_summary import read_cost_summary
from hmz_driver_claude._messages import ModelUsage, ResultUsage, UsageReply
from hmz_driver_claude._usage import UsageTracker
from hmz_driver_claude._user_settings import SettingsMonitor

logger = logging.getLogger("hmz.driver.claude")

_KNOWN_TYPES = {
    *("assistant", "user", "system", "result", "stream_event", "rate_limit_event"),
    *("command_lifecycle", "control_request", "control_response", "control_cancel_request"),
}

# With a subscription this also fetches the plan's limits, from a page that throttles, so the cost
# summary is read in its place where possible. `detached` stops the fetch from blocking stdin.
_GET_USAGE = {"subtype": "get_usage", "skip_behaviors": True, "detached": True}
_GET_COST_SUMMARY = {"subtype": "get_session_cost"}
_BASELINE_REQUEST_ID = "baseline"
_EXIT_SECONDS = 1.0
_STATUS_SECONDS = 5.0


class MessageHandler(Protocol):
    """The turn that receives a process's messages. No method may block."""

    def handle(self, message: Json) -> None: ...

    def spent(self, spend: Spend) -> None: ...

    def warn(self, text: str) -> None: ...


class Cli:
    """A running `claude`. Set `handler` before the next `await`, as messages may arrive at once."""

    handler: MessageHandler

    def __init__(
        self,
        process: Process,
        services: Services,
        warnings: SetupWarnings,
        on_session_id: Callable[[str], None],
    ) -> None:
        self.usage = UsageTracker()
        self.has_subscription = False
        self.waiter = Waiter(lambda: self.lines.failure)
        self.lines = JsonLines(
            process,
            services,
            name="claude",
            on_message=self._receive,
            on_end=lambda _: self.waiter.wake(),
        )
        self._process = process
        self._settings = SettingsMonitor(warnings)
        self._on_session_id = on_session_id
        self._ids = itertools.count(1)
        self._pending_prompts: set[str] = set()
        self._is_running = False
        self._has_sent_anything = False
        self._usage_requests: set[str] = set()
        self._is_awaiting_baseline = False
        self._reads_cost_summary = False
        self._streaming_model = ""
        self._has_warned_of_usage = False
        self._runs_skill_commands = True

    @property
    def is_idle(self) -> bool:
        """Whether every prompt has been handled and the agent is not working."""
        return not (self._is_running or self._pending_prompts)

    def initialize(self, options: Json, *, resumed: bool) -> None:
        """Send the opening requests. A prompt may follow at once: the CLI reads lines in order."""
        self.send_request({"subtype": "initialize", **options})
        if resumed:
            # Its totals may include those of earlier processes, which have already been reported.
            self._is_awaiting_baseline = True
            self._usage_requests.add(_BASELINE_REQUEST_ID)
            self.lines.send(
                _control_request(_BASELINE_REQUEST_ID, {**_GET_USAGE, "detached": False})
            )

    def disable_skill_commands(self) -> None:
        """Stop skills from running their inline commands, which no hook would see."""
        if self._runs_skill_commands:
            self._runs_skill_commands = False
            settings = {"disableSkillShellExecution": True}
            self.send_request({"subtype": "apply_flag_settings", "settings": settings})

    def check_sandbox(self) -> None:
        """Ask for the settings, so that an overridden sandbox is reported when they arrive."""
        self.lines.send(_control_request("get_settings", {"subtype": "get_settings"}))

    async def check_pending_servers(self) -> None:
        """Report the MCP servers that have failed since the turn began."""
        if self._settings.has_pending_servers:
            request = _control_request("mcp_status", {"subtype": "mcp_status"})
            with suppress_and_log(logger, "listing MCP servers", FlowException, TimeoutError):
                async with asyncio.timeout(_STATUS_SECONDS):
                    await self.lines.request("mcp_status", request)

    def send_prompt(
        self, text: str, *, is_command: bool = False, images: Sequence[Image] = ()
    ) -> None:
        """Send a user message. A leading slash is plain text unless `is_command`."""
        id = str(uuid.uuid4())
        if not text.replace("\ufeff", "").strip():
            text = ""  # The CLI drops a prompt of only whitespace, but sends an empty one.
        blocks = [*map(_image_block, images), *([{"type": "text", "text": text}] if text else ())]
        content = blocks if images else text
        message: Json = {
            "type": "user",
            "uuid": id,
            "message": {"role": "user", "content": content},
        }
        if not is_command and text.lstrip().startswith("/"):
            message["text_not_typed"] = True
        self._pending_prompts.add(id)
        self.lines.send(message)

    def send_request(self, request: Json) -> None:
        """Send a control request without waiting for its reply."""
        self.lines.send(_control_request(str(next(self._ids)), request))

    async def request(self, request: Json) -> Json:
        """Send a control request, and return its reply, which may have the subtype "error"."""
        id = str(next(self._ids))
        async with self._explain_failure_to_start():
            return await self.lines.request(id, _control_request(id, request))

    def interrupt(self) -> None:
        self.send_request({"subtype": "interrupt", "cancel_queued": True})

    def reply(self, request_id: str, response: Json | None) -> None:
        """Answer one of the CLI's requests. Pass None for a request that hmz does not support."""
        outcome: Json = {"subtype": "success", "response": response}
        if response is None:
            outcome = {"subtype": "error", "error": "hmz does not serve this request"}
        outcome["request_id"] = request_id
        self.lines.send({"type": "control_response", "response": outcome})

    async def refresh_usage(self) -> None:
        """Return once all spend so far has been passed to the handler, or the process has died."""
        with suppress_and_log(logger, "asking for usage", FlowException):
            if self._reads_cost_summary and await self._read_cost_summary():
                return
            id = str(next(self._ids))
            self._usage_requests.add(id)
            await self.lines.request(id, _control_request(id, _GET_USAGE))

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """Return once `condition()` is true, or raise why the process ended first."""
        async with self._explain_failure_to_start():
            await self.waiter.until(condition)

    async def aclose(self) -> None:
        if not self.is_idle:
            self.interrupt()
        await self.lines.aclose(_EXIT_SECONDS)

    @asynccontextmanager
    async def _explain_failure_to_start(self) -> AsyncIterator[None]:
        try:
            yield
        except HarnessKilled as error:
            if self._has_sent_anything:
                raise
            raise await failure_to_start(self._process, error) from None

    async def _read_cost_summary(self) -> bool:
        """Report the rounded totals and return True, unless the summary is unreadable."""
        id = str(next(self._ids))
        reply = await self.lines.request(id, _control_request(id, _GET_COST_SUMMARY))
        totals = None
        match reply:
            case {"response": {"text": str(text)}}:
                totals = read_cost_summary(text)
        if totals is None:
            logger.debug("asking for exact usage, since the cost summary is unreadable: %r", reply)
            self._reads_cost_summary = False
            return False
        self._pass_on(self.usage.advance_rounded(totals))
        return True

    def _receive(self, message: Json) -> None:
        self._has_sent_anything = True
        match message:
            case {"type": "control_response", "response": {"request_id": id} as reply}:
                self._receive_reply(id, reply)
            case {"event": {"type": "message_start", "message": {"model": str(model)}}}:
                self._streaming_model = model
            case {"event": {"type": "message_delta", "usage": {"output_tokens": int(tokens)}}}:
                if self._reads_cost_summary:
                    self._pass_on(self.usage.add_streamed(self._streaming_model, tokens))
            # A result that reports a failure to start may have no totals.
            case {"type": "result"} if "modelUsage" in message or not message.get("is_error"):
                self._report(ResultUsage.parse(message, cli="claude", what="usage").by_model)
            case {"type": "system", "subtype": "session_state_changed", "state": state}:
                self._is_running = state != "idle"
            case {"type": "command_lifecycle", "command_uuid": id, "state": state}:
                if state not in ("queued", "started"):
                    self._pending_prompts.discard(id)
            case {"type": "assistant" | "user", "session_id": session} if not message.get("error"):
                self._on_session_id(session)
            case _ if str(message.get("type")) not in _KNOWN_TYPES:
                logger.debug("skipped a message of unknown type %r", message.get("type"))
        self._settings.handle(message)
        self.handler.handle(message)
        self.waiter.wake()

    def _receive_reply(self, id: str, reply: Json) -> None:
        match reply:
            case _ if id in self._usage_requests:
                self._receive_usage(id, reply)
            case {"response": {"account": {"subscriptionType": str()}}}:
                self.has_subscription = self._reads_cost_summary = True
        self.lines.settle(id, reply)

    def _receive_usage(self, id: str, reply: Json) -> None:
        self._usage_requests.remove(id)
        if reply.get("subtype") == "error":
            self._warn_of_usage_error(reply.get("error"))
        else:
            usage = UsageReply.parse(reply.get("response"), cli="claude", what="usage")
            self._report(usage.session.by_model)
        if id == _BASELINE_REQUEST_ID:
            self._is_awaiting_baseline = False

    def _warn_of_usage_error(self, error: object) -> None:
        if not self._has_warned_of_usage:
            self._has_warned_of_usage = True
            self.handler.warn(
                f"claude refused a request for its usage ({one_line(error)}), so spend is counted "
                "only when a turn ends. Update hmz's claude driver"
            )

    def _report(self, by_model: Mapping[str, ModelUsage]) -> None:
        if self._is_awaiting_baseline:
            self.usage.set_baseline(by_model)
        else:
            self._pass_on(self.usage.advance(by_model))

    def _pass_on(self, spends: Iterable[Spend]) -> None:
        for spend in spends:
            self.handler.spent(spend)


def _image_block(image: Image) -> Json:
    source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
    return {"type": "image", "source": source}


def _control_request(id: str, request: Json) -> Json:
    return {"type": "control_request", "request_id": id, "request": request}

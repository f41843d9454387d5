"""One turn: passing Copilot's events and requests to the listener."""

import asyncio
from typing import Any

from hmz.flows import HarnessError
from hmz.plugins import (
    TURN_STOPPED,
    Answer,
    Json,
    Services,
    TurnListener,
    TurnStatus,
    UsageReporter,
    Waiter,
    one_line,
)
from hmz_driver_copilot._messages import Error, Message, Usage

_MAIN_AGENT = ""
_CALL_EVENT_SECONDS = 2.0
_CUT_SHORT = {
    "length": "it reached the output limit",
    "content_filter": "the provider's content filter stopped it",
}


class Turn:
    """Create it inside `Conversation.turn`, in that method's own task."""

    def __init__(self, listener: TurnListener, services: Services, waiter: Waiter) -> None:
        self.listener = listener
        self.status = TurnStatus()
        self.is_idle = False
        self.has_answered = False
        """Whether the main agent is done, though its background work may not be."""
        self.awaiting_usage: set[str] = set()
        """The agents that have a model request under way."""
        self.steers: list[str] = []
        self.hook_tasks: list[asyncio.Task[None]] = []
        self._services = services
        self._waiter = waiter
        self._usage = UsageReporter(listener, "copilot")
        self._error: HarnessError | None = None
        self._cut_short = ""
        self._said: dict[str, str] = {}
        self._calls: dict[str, tuple[str, Json]] = {}
        self._open_calls: dict[str, str] = {}
        self._allowed_calls: set[str] = set()
        self._subagent_hook_order = asyncio.Lock()

    @property
    def can_take_steers(self) -> bool:
        """Whether a call that is ending is the only one. Copilot would background any other."""
        return list(self._open_calls.values()) == [_MAIN_AGENT]

    def receive(self, kind: str, agent: str, data: Json) -> None:
        """Handle one event, of the subagent whose id is `agent` or else of the main agent."""
        is_main = agent == _MAIN_AGENT
        match kind:
            case "assistant.turn_start":
                self.awaiting_usage.add(agent)
                self.has_answered &= not is_main
            case "assistant.usage":
                self.awaiting_usage.discard(agent)
                self._count(data)
                if is_main:
                    self._cut_short = _CUT_SHORT.get(data.get("finishReason", ""), "")
            case "session.compaction_complete" if used := data.get("compactionTokensUsed"):
                self._count({"model": data.get("model"), **used})
            case "assistant.message_delta" if is_main:
                self.listener.saying(data.get("deltaContent", ""))
            case "assistant.message":
                self._message(agent, Message.parse(data, cli="copilot", what="result").content)
            case "tool.execution_start":
                self._tool_started(agent, data)
            case "tool.execution_complete" if data["toolCallId"] in self._open_calls:
                self._tool_finished(data)
            case "subagent.started" | "subagent.completed" | "subagent.failed":
                report = self._report_subagent(kind == "subagent.started", agent, data)
                self.hook_tasks.append(self._services.spawn(report))
            case "session.info" if data.get("infoType") == "model_retry":
                self.listener.notice(one_line(data.get("message")))
            case "session.warning":
                self.listener.notice(one_line(data.get("message")), "warning")
            case "session.error" if is_main:
                self._error = Error.parse(data, cli="copilot", what="error").failure()
            case "assistant.idle" if is_main:
                self.has_answered = True
            case "session.idle" if is_main:
                self.is_idle = True
                if data.get("aborted"):
                    self._cut_short = "copilot stopped the turn"

    async def refusal(self, request: Json) -> str | None:
        """Ask the flow's hooks about a permission request, once for each tool call."""
        id = request.get("toolCallId", "")
        if id and id not in self._allowed_calls:
            # A subagent's request can overtake the event that describes its call.
            await self._waiter.until_or_timeout(lambda: id in self._calls, _CALL_EVENT_SECONDS)
        if self.status.is_stopping:
            return TURN_STOPPED
        if id in self._allowed_calls:
            return None
        tool, input = self._calls.get(id) or _requested_call(request)
        reason = await self.listener.before_tool(tool, input)
        if reason is None and tool != "ask_user":
            reason = await self.listener.permission(tool, input)
        if reason is None and id:
            self._allowed_calls.add(id)
        return reason

    def raise_error(self) -> None:
        """Raise the error that the latest prompt ended with, if any."""
        if failure := self.status.failure or self._error:
            raise failure

    def answer(self) -> Answer:
        self._usage.warn_if_nothing_reported()
        return Answer(self._said.get(_MAIN_AGENT, ""), cut_short=self._cut_short)

    def end(self) -> None:
        self.status.end()
        for task in self.hook_tasks:
            task.cancel()
        while self._open_calls:
            self.listener.tool_finished(self._open_calls.popitem()[0], TURN_STOPPED, failed=True)

    def _count(self, data: Json) -> None:
        self._usage.report(Usage.parse(data, cli="copilot", what="usage").spend())

    def _message(self, agent: str, text: str) -> None:
        if text:
            self._said[agent] = text
            if agent == _MAIN_AGENT:
                self.listener.said(text)

    def _tool_started(self, agent: str, data: Json) -> None:
        name, id = data["toolName"], data["toolCallId"]
        if server := data.get("mcpConfigServerName") or data.get("mcpServerName"):
            name = f"mcp__{server}__{data['mcpToolName']}"
        self._calls[id], self._open_calls[id] = _call(name, data.get("arguments")), agent
        self.listener.tool_called(id, *self._calls[id])

    def _tool_finished(self, data: Json) -> None:
        del self._open_calls[data["toolCallId"]]
        result, error, shell = (
            data.get(key) or {} for key in ("result", "error", "shellExecution")
        )
        output = error.get("message") or result.get("content", "")
        failed = not data.get("success") or bool(shell.get("exitCode"))
        self.listener.tool_finished(data["toolCallId"], output, failed=failed)

    async def _report_subagent(self, has_started: bool, agent: str, data: Json) -> None:
        async with self._subagent_hook_order:
            if has_started:
                _, input = self._calls.get(data["toolCallId"], ("", {}))
                await self.listener.subagent_started(data["agentName"], input.get("prompt", ""))
            else:
                await self.listener.subagent_stopped(data["agentName"], self._said.get(agent, ""))


def _call(name: str, arguments: Any) -> tuple[str, Json]:
    """Return a call as hooks see it. The argument of `apply_patch` is plain text."""
    input = arguments if isinstance(arguments, dict) else {"input": arguments} if arguments else {}
    return "Bash" if name == "bash" else name, input


def _requested_call(request: Json) -> tuple[str, Json]:
    if request.get("kind") == "shell":
        return "Bash", {"command": request["fullCommandText"]}
    return _call(request.get("toolName") or request["kind"], request.get("toolArgs", request))

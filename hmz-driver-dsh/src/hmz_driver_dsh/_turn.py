"""One turn: it translates dsh's events for the listener, and answers hmz's plugin."""

import asyncio
import json
import logging
from contextlib import suppress
from functools import partial

from hmz.flows.errors import HarnessError, HarnessUnrecoverable
from hmz.plugins import (
    TURN_STOPPED,
    Answer,
    Json,
    Prompt,
    RpcError,
    Services,
    TurnCalls,
    TurnListener,
    UsageReporter,
    one_line,
    suppress_and_log,
)
from hmz_driver_dsh._cli import Cli
from hmz_driver_dsh._messages import Ending, Message, Usage

logger = logging.getLogger("hmz.driver.dsh")

_DRAIN_SECONDS = 0.5
_GOAL_POLL_SECONDS = 1.0
_GOAL = "This is the session's goal. Once it is met, mark it complete with update_goal.\n\n"
_SUBAGENT = "subagent"


class Turn:
    def __init__(
        self, cli: Cli, session: str, prompt: Prompt, listener: TurnListener, services: Services
    ) -> None:
        self.calls = TurnCalls(services)
        self.has_started = False
        self._cli = cli
        self._session = session
        self._prompt = prompt
        self._listener = listener
        self._usage = UsageReporter(listener, "dsh")
        self._ending: Ending | None = None
        self._said: dict[str, str] = {}
        self._failed_calls: set[str] = set()
        self._requesting: set[str] = set()
        self._new_subagents: set[str] = set()
        self._takes_steers = False
        self._was_steered = False

    async def answer(self) -> Answer:
        """Send the prompt, and wait until the agent has finished. If cancelled, stop it first."""
        try:
            await self._send_prompt()
            await self._wait_until_done()
            await self.calls.join()
        except asyncio.CancelledError:
            await self._stop()
            raise
        if self._ending is None:
            raise HarnessUnrecoverable("dsh went idle without ending its turn")
        if failure := self._ending.failure():
            await self._stop()
            raise failure
        self._usage.warn_if_nothing_reported()
        cut_short = "it reached the output limit" if self._ending.kind == "max-tokens" else ""
        return Answer(self._said.get(self._session, ""), cut_short=cut_short)

    async def steer(self, text: str) -> bool:
        if not self._takes_steers or self.calls.is_stopping:
            return False
        self._was_steered = True
        with suppress_and_log(logger, "steering dsh", HarnessError):
            await self._cli.command("steer", sessionId=self._session, text=text)
            return True
        return False

    async def decide(self, method: str, params: Json) -> str | None:
        """Return a reason to refuse a model request or a tool call, or None to allow it."""
        if self.calls.is_stopping:
            return TURN_STOPPED
        if method == "hmz/request":
            self._requesting.add(params["sessionId"])
            return None
        if params["name"] == "create_goal" and self._prompt.command != "goal":
            return "Only the flow can start a goal. Do the work in this turn."
        name, input = _tool_name(params["name"]), _object(params["input"])
        return await self.calls.ask(partial(self._listener.before_tool, name, input))

    def receive(self, method: str, params: Json) -> None:
        self._listener.alive()
        match method, params:
            case "session.event", {"sessionId": session, "event": {"type": kind, "data": data}}:
                self._receive_event(session, kind, data)
            case "hmz/stream", {"sessionId": self._session, "text": text} if text:
                self._listener.saying(text)
            case "hmz/failed", {"callId": id}:
                self._failed_calls.add(id)
            case "subagent.started", {"childSessionId": child}:
                self._new_subagents.add(child)
            case "subagent.finished", {"childSessionId": child}:
                said = self._said.pop(child, "")
                self.calls.tell(partial(self._listener.subagent_stopped, _SUBAGENT, said))

    async def _send_prompt(self) -> None:
        prompt, session = self._prompt, self._session
        if prompt.command == "goal":
            goal = {"objective": prompt.argument, "text": _GOAL + prompt.argument}
            await self._cli.command("startGoal", sessionId=session, **goal)
            return
        blocks = [
            *({"type": "image", "data": i.base64, "mimeType": i.media_type} for i in prompt.images),
            # Providers refuse a blank text.
            {"type": "text", "text": prompt.text if prompt.text.strip() else "(no text)"},
        ]
        await self._cli.rpc.call("session/prompt", {"sessionId": session, "contentBlocks": blocks})

    async def _wait_until_done(self) -> None:
        goal = None
        while True:
            self._takes_steers, self._was_steered = True, False
            # It waits for subagents too. Its error is also in `turn/end`, with more detail.
            with suppress_and_log(logger, "waiting for dsh", RpcError):
                await self._cli.rpc.call("session/wait", {"sessionId": self._session})
            if self._prompt.command == "goal":
                goal = await self._cli.command("goal", sessionId=self._session)
            if goal and (goal["phase"], goal["activation"]) == ("active", "armed"):
                await self._cli.waiter.until_or_timeout(
                    lambda: self._ending is None, _GOAL_POLL_SECONDS
                )
            elif not self._was_steered and not (goal and self._ending is None):
                break
        self._takes_steers = False
        if goal and goal["phase"] != "complete":
            reason = (goal.get("blockedReason") or {}).get("message") or goal["phase"]
            self._listener.notice(f"dsh stopped with the goal not met: {reason}", "warning")

    async def _stop(self) -> None:
        self.calls.end()
        with suppress_and_log(logger, "stopping dsh's turn", HarnessError):
            await self._cli.waiter.until_or_timeout(lambda: not self._requesting, _DRAIN_SECONDS)
            await self._cli.command("stop", sessionId=self._session)

    def _receive_event(self, session: str, kind: str, data: Json) -> None:
        listener, is_main = self._listener, session == self._session
        match kind:
            case "turn/start" if is_main:
                if self.has_started and self._prompt.command == "goal":
                    listener.round_ended()
                self.has_started, self._ending = True, None
            case "turn/end" if is_main:
                self._ending = Ending.parse(data.get("reason"), cli="dsh", what="result")
            case "user/message" if session in self._new_subagents:
                self._new_subagents.remove(session)
                self.calls.tell(partial(listener.subagent_started, _SUBAGENT, _text(data)))
            case "assistant/message":
                self._requesting.discard(session)
                self._count(data, data["message"]["source"]["model"])
                self._said[session] = text = _text(data["message"])
                if text and is_main and not data.get("interrupted"):
                    listener.said(text)
            case "compaction/summary":
                self._count(data, data["model"])
            case "tool/call":
                input = None
                with suppress(ValueError):  # dsh tells the model of that.
                    input = json.loads(data["arguments"])
                listener.tool_called(data["callId"], _tool_name(data["name"]), _object(input))
            case "tool/result":
                id = (message := data["message"])["toolCallId"]
                failed = bool(message.get("isError")) or id in self._failed_calls
                listener.tool_finished(id, _text(message), failed=failed)
            case "llm/retry":
                reason = data.get("failure", {}).get("message")
                listener.notice(f"dsh is retrying: {one_line(reason)}")

    def _count(self, data: Json, model: str) -> None:
        if "usage" in data:
            self._usage.report(Usage.parse(data["usage"], cli="dsh", what="usage").spend(model))


def _tool_name(name: str) -> str:
    return "Bash" if name in ("bash", "pwsh") else name


def _object(input: object) -> Json:
    return input if isinstance(input, dict) else {}


def _text(message: Json) -> str:
    return Message.parse(message, cli="dsh", what="message").text

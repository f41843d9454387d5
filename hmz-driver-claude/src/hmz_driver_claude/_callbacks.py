"""What Claude Code asks during a turn, put to the flow's hooks.

The CLI waits for each answer, so these are also the gates at which a budget binds: nothing that
follows from a reply is let through until that reply's spend has been reported.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from hmz.flows import HookKind
from hmz.plugins import Json, TurnListener
from hmz_driver_claude._cli import Cli
from hmz_driver_claude._schemas import OUTPUT_TOOL

_EVENTS = ("PreToolUse", "PostToolBatch", "Stop", "SubagentStart", "SubagentStop", "Notification")
# The engine times hooks. This is as long as a JavaScript timer goes: 24 days.
HOOKS = {event: [{"hookCallbackIds": [event], "timeout": 2_000_000}] for event in _EVENTS}

_QUESTION_TOOL = "AskUserQuestion"
_NO_ANSWER = "Nobody answered. Carry on, using your own judgement."
_REPLY_SECONDS = 120
_SUBAGENT_REPLY_SECONDS = 2
_POLL_SECONDS = 0.05


def refusal(request: Json) -> Json:
    """The answer to anything that is asked once the turn is over."""
    reason = "The turn was stopped."
    if request.get("subtype") == "can_use_tool":
        return {"behavior": "deny", "message": reason, "interrupt": True}
    decision = _decision("deny", reason) if request.get("callback_id") == "PreToolUse" else {}
    return {"continue": False, "stopReason": reason, **decision}


class Callbacks:
    """Answers the requests of one turn."""

    def __init__(self, cli: Cli, listener: TurnListener, is_over: Callable[[], bool]) -> None:
        self.has_jobs = False
        """Whether a scheduled job was pending when the agent last stopped."""
        self.tasks: dict[str, str] = {}
        """What each subagent that is about to start was asked."""
        self.reply_billed = asyncio.Event()
        """Clear from the start of the main agent's reply until its spend has been reported."""
        self.reply_billed.set()
        self._cli = cli
        self._listener = listener
        self._is_over = is_over
        self._readings_at_request: dict[str, int] = {}

    async def answer(self, request: Json) -> Json | None:
        match request:
            case {"subtype": "hook_callback", "callback_id": "Notification", "input": told}:
                await self._listener.notify(told.get("message", ""))
                return {}
            case {"subtype": "hook_callback", "callback_id": event, "input": told}:
                await self._wait_for_spend(event, told.get("agent_id"))
                return refusal(request) if self._is_over() else await self._hook(event, told)
            case {"subtype": "can_use_tool", "tool_name": tool, "input": input}:
                if tool == _QUESTION_TOOL:
                    return await self._questions(input)
                return await self._permission(tool, input)
        return None

    async def _wait_for_spend(self, event: str, subagent: str | None) -> None:
        # A tool is announced as soon as its block is whole, before its reply has ended.
        if subagent is None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_REPLY_SECONDS):
                    await self.reply_billed.wait()
            return
        await self._cli.report_usage()
        if event != "PreToolUse":
            self._readings_at_request[subagent] = self._cli.meter.readings
            return
        # A subagent's replies are not streamed to us: the only sign of an end is a higher total.
        with suppress(TimeoutError):
            async with asyncio.timeout(_SUBAGENT_REPLY_SECONDS):
                while self._cli.meter.readings == self._readings_at_request.get(subagent):
                    await asyncio.sleep(_POLL_SECONDS)
                    await self._cli.report_usage()

    async def _hook(self, event: str, told: Json) -> Json:
        match event:
            case "PreToolUse":
                return await self._before_tool(told["tool_name"], told["tool_input"])
            case "Stop":
                self.has_jobs = bool(told.get("session_crons"))
            case "SubagentStart":
                task = self.tasks.pop(told["agent_id"], "")
                await self._listener.subagent_started(told.get("agent_type", ""), task)
            # The CLI's own side agents, such as the one that compacts, stop without starting.
            case "SubagentStop" if told.get("agent_type"):
                said = told.get("last_assistant_message") or ""
                await self._listener.subagent_stopped(told["agent_type"], said)
        return {}

    async def _before_tool(self, tool: str, input: Json) -> Json:
        if tool == OUTPUT_TOOL:
            return _decision("allow")
        if (reason := await self._listener.before_tool(tool, input)) is not None:
            return _decision("deny", reason)
        asks = tool == _QUESTION_TOOL or self._listener.hears(HookKind.PERMISSION_REQUEST)
        decision = _decision("ask" if asks else "allow")
        if tool == "CronCreate" and input.get("durable"):
            # A durable job is written into the checkout, and would outlive the turn.
            decision["hookSpecificOutput"]["updatedInput"] = {**input, "durable": False}
        return decision

    async def _permission(self, tool: str, input: Json) -> Json:
        reason = None if tool == OUTPUT_TOOL else await self._listener.permission(tool, input)
        return {"behavior": "allow"} if reason is None else {"behavior": "deny", "message": reason}

    async def _questions(self, input: Json) -> Json:
        answers: dict[str, str] = {}
        for one in input.get("questions", ()):
            options = [option["label"] for option in one.get("options", ())]
            if (answer := await self._listener.ask(one["question"], options)) is not None:
                answers[one["question"]] = answer
        if not answers:
            return {"behavior": "deny", "message": _NO_ANSWER}
        return {"behavior": "allow", "updatedInput": {**input, "answers": answers}}


def _decision(decision: str, reason: str = "") -> Json:
    output = {"hookEventName": "PreToolUse", "permissionDecision": decision}
    return {"hookSpecificOutput": output | ({"permissionDecisionReason": reason} if reason else {})}

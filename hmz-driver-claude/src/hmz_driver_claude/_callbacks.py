"""Answering Claude Code's hook callbacks, permission requests and questions.

The CLI waits for each answer, so this is also where budgets take effect: nothing that follows from
a model reply is allowed until that reply's spend has been reported.
"""

import asyncio
import logging
from contextlib import suppress

from hmz.flows import HookKind
from hmz.plugins import TURN_STOPPED, Json, TurnListener, TurnStatus, suppress_and_log
from hmz_driver_claude._cli import Cli
from hmz_driver_claude._schemas import OUTPUT_TOOL
from hmz_driver_claude._tools import leaves_workdir, reported_name

logger = logging.getLogger("hmz.driver.claude")

_HOOK_EVENTS = (
    "PreToolUse",
    "PostToolBatch",
    "Stop",
    "SubagentStart",
    "SubagentStop",
    "Notification",
    "WorktreeCreate",
)
# The engine enforces hook timeouts, so this is about the longest that JavaScript allows: 23 days.
HOOKS = {event: [{"hookCallbackIds": [event], "timeout": 2_000_000}] for event in _HOOK_EVENTS}

_QUESTION_TOOL = "AskUserQuestion"
_NO_ANSWER = "Nobody answered. Carry on, using your own judgement."
_NO_ISOLATION = "Subagents must work in the current folder here: leave out `isolation`."
_REPLY_SECONDS = 120
_SUBAGENT_REPLY_SECONDS = 2
_POLL_SECONDS = 0.05


def stopped_response(request: Json) -> Json:
    """Return the response to any request that arrives once the turn is stopping."""
    reason = TURN_STOPPED
    if request.get("subtype") == "can_use_tool":
        return {"behavior": "deny", "message": reason, "interrupt": True}
    decision = _decision("deny", reason) if request.get("callback_id") == "PreToolUse" else {}
    return {"continue": False, "stopReason": reason, **decision}


class Callbacks:
    """Answers the requests of one turn."""

    def __init__(self, cli: Cli, listener: TurnListener, status: TurnStatus) -> None:
        self.has_jobs = False
        """Whether a scheduled job was pending when the agent last stopped."""
        self.subagent_tasks: dict[str, str] = {}
        """The task of each subagent that is about to start, by id."""
        self.reply_reported = asyncio.Event()
        """Unset from the start of the main agent's reply until its spend has been reported."""
        self.reply_reported.set()
        self._cli = cli
        self._listener = listener
        self._status = status
        self._increases_at_request: dict[str, int] = {}

    async def answer(self, request: Json) -> Json | None:
        match request:
            case {"subtype": "hook_callback", "callback_id": "Notification", "input": hook_input}:
                await self._listener.notify(hook_input.get("message", ""))
                return {}
            case {"subtype": "hook_callback", "callback_id": "WorktreeCreate"}:
                # This hook replaces the CLI's own way of making one, and returns no path.
                return {}
            case {"subtype": "hook_callback", "callback_id": event, "input": hook_input}:
                await self._wait_for_spend(event, hook_input.get("agent_id"))
                return (
                    stopped_response(request)
                    if self._status.is_stopping
                    else await self._answer_hook(event, hook_input)
                )
            case {"subtype": "can_use_tool", "tool_name": tool, "input": input}:
                if tool == _QUESTION_TOOL:
                    return await self._answer_questions(input)
                return await self._answer_permission(reported_name(tool, input), input)
        logger.debug("refused a request of unknown subtype %r", request.get("subtype"))
        return None

    async def _wait_for_spend(self, event: str, subagent: str | None) -> None:
        # The CLI asks about a tool as soon as its block is complete, before the reply has ended.
        if subagent is None:
            with suppress_and_log(logger, "waiting for a reply's usage", TimeoutError):
                async with asyncio.timeout(_REPLY_SECONDS):
                    await self.reply_reported.wait()
            return
        await self._cli.refresh_usage()
        if event != "PreToolUse":
            self._increases_at_request[subagent] = self._cli.usage.increases
            return
        # A subagent's replies are not streamed, so only a higher total shows that one has ended.
        with suppress(TimeoutError):
            async with asyncio.timeout(_SUBAGENT_REPLY_SECONDS):
                while self._cli.usage.increases == self._increases_at_request.get(subagent):
                    await asyncio.sleep(_POLL_SECONDS)
                    await self._cli.refresh_usage()

    async def _answer_hook(self, event: str, hook_input: Json) -> Json:
        match event:
            case "PreToolUse":
                return await self._before_tool(hook_input["tool_name"], hook_input["tool_input"])
            case "Stop":
                self.has_jobs = bool(hook_input.get("session_crons"))
            case "SubagentStart":
                task = self.subagent_tasks.pop(hook_input["agent_id"], "")
                await self._listener.subagent_started(hook_input.get("agent_type", ""), task)
            # The CLI's internal agents, such as the one that compacts, have no type and no start.
            case "SubagentStop" if hook_input.get("agent_type"):
                said = hook_input.get("last_assistant_message") or ""
                await self._listener.subagent_stopped(hook_input["agent_type"], said)
        return {}

    async def _before_tool(self, tool: str, input: Json) -> Json:
        if tool == OUTPUT_TOOL:
            return _decision("allow")
        if leaves_workdir(tool, input):
            return _decision("deny", _NO_ISOLATION)
        reason = await self._listener.before_tool(reported_name(tool, input), input)
        if reason is not None:
            return _decision("deny", reason)
        asks = tool == _QUESTION_TOOL or self._listener.has_hook(HookKind.PERMISSION_REQUEST)
        decision = _decision("ask" if asks else "allow")
        if tool == "CronCreate" and input.get("durable"):
            # A durable job is written into the checkout, and would outlive the turn.
            decision["hookSpecificOutput"]["updatedInput"] = {**input, "durable": False}
        return decision

    async def _answer_permission(self, tool: str, input: Json) -> Json:
        reason = None if tool == OUTPUT_TOOL else await self._listener.permission(tool, input)
        return {"behavior": "allow"} if reason is None else {"behavior": "deny", "message": reason}

    async def _answer_questions(self, input: Json) -> Json:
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

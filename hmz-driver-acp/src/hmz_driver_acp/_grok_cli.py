"""Grok Build's extensions of ACP: usage, a tool hook, questions, subagents, steering and forks."""

import asyncio
import logging
import math
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from hmz.flows import PermissionKind
from hmz.flows.errors import FlowException, HarnessDropped, SessionLost
from hmz.plugins import (
    TURN_STOPPED,
    Image,
    Json,
    Machine,
    RpcError,
    SessionSetup,
    Spend,
    TokenCount,
    WireMessage,
    limits,
    place_skills,
    suppress_and_log,
)
from hmz_driver_acp._cli import Cli
from hmz_driver_acp._failures import error_text
from hmz_driver_acp._grok_mcp import describe_tools
from hmz_driver_acp._resume_token import ResumeToken
from hmz_driver_acp._turn import Turn

logger = logging.getLogger("hmz.driver.acp")

# Grok runs the tool if its hook times out, so hmz's own limit on a hook must come first.
_HOOK_SECONDS = 86_400
_INPUT_SECONDS = 30.0
_WEB_TOOLS = ("web_fetch", "web_search")
# These wait for a person, outlive the turn, or cost money that Grok does not report.
_DISABLED_TOOLS = (
    *("enter_plan_mode", "exit_plan_mode", "send_feedback"),
    *("scheduler_create", "scheduler_delete", "scheduler_list", "monitor", "workflow"),
    *("image_gen", "image_edit", "image_to_video", "reference_to_video"),
)
_FOREGROUND_ONLY = (
    "Subagents must run in the foreground and in the current folder here: "
    "pass background: false, and no isolation."
)
_UNCOUNTED_COMPACTION = "grok compacted its history, and does not report what that request used"
_NO_ANSWER = "No one is here to answer. Use your own judgement."


class _Usage(WireMessage):
    input_tokens: TokenCount
    output_tokens: TokenCount
    cache_read_tokens: TokenCount = Field(alias="cache_read_input_tokens")
    cache_write_tokens: TokenCount = Field(alias="cache_creation_input_tokens")


class GrokCli(Cli):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._disabled: tuple[str, ...] = ()
        self._unsent_instructions = ""
        self._retried_at = 0
        self._steers: list[str] = []
        self._subagents: dict[str, Json] = {}
        self._subagent_hooks: asyncio.Task[None] | None = None

    async def prompt(self, text: str, images: Sequence[Image] = ()) -> str:
        if instructions := self._unsent_instructions:
            text = f"These rules replace any earlier ones:\n{instructions}\n\n{text}"
        stop_reason = await super().prompt(text, images)
        self._unsent_instructions = ""
        while self._steers and stop_reason == "end_turn" and (turn := self._live_turn):
            turn.end_message()
            stop_reason = await super().prompt(self._take_steers())
        if self._subagent_hooks:
            await asyncio.wait([self._subagent_hooks])
        return stop_reason

    async def steer(self, text: str) -> bool:
        turn = self._live_turn
        if turn is None or not self.is_prompting:
            return False
        # Grok would start a turn of its own for text that came after its last request. So the
        # text waits for a tool call, after which there is always another request.
        if turn.tools.is_running:
            return await self._interject(text)
        self._steers.append(text)
        return True

    async def _interject(self, text: str) -> bool:
        with suppress_and_log(logger, "steering", FlowException):
            await self.rpc.call("_x.ai/interject", {"sessionId": self.session, "text": text})
            return True
        return False

    def _take_steers(self) -> str:
        steers, self._steers = self._steers, []
        return "\n\n".join(steers)

    def _prompt_fields(self) -> Json:
        # Otherwise the model gets only an excerpt of a long prompt.
        return {"_meta": {"verbatim": True}}

    def _stop_reason_in(self, error: RpcError) -> str | None:
        match error.data:
            case {"error_kind": "max_tokens_truncation"} if self.turn:
                self.turn.handle("_hmz/truncated", {})
                return "end_turn"
        return None

    async def _session_fields(self, setup: SessionSetup, machine: Machine) -> Json:
        offline = setup.fence.permission.online is PermissionKind.NONE
        self._disabled = _DISABLED_TOOLS + (_WEB_TOOLS if offline else ())
        hooks = [{"hookCallbackIds": ["hmz"], "timeout": _HOOK_SECONDS}]
        agent = {"name": "hmz", "description": "Unattended.", "disallowedTools": self._disabled}
        meta: Json = {"x.ai/hooks": {"PreToolUse": hooks}, "agentProfile": agent}
        tools = await describe_tools(setup, machine, self._services)
        if rules := "\n\n".join(filter(None, (setup.instructions, tools))):
            meta["rules"] = rules
        timeouts = {
            "startupTimeoutMs": limits.MCP_START_SECONDS * 1000,
            "toolTimeoutMs": limits.MCP_CALL_SECONDS * 1000,
        }
        meta["mcpConfig"] = dict.fromkeys(setup.mcp_servers, timeouts)
        if setup.skills:
            meta["pluginDirs"] = [await place_skills(machine, setup.skills, under="skills")]
        return {"_meta": meta}

    async def _resume(
        self, source: ResumeToken, location: Json, capabilities: Json, fork: bool
    ) -> Json | None:
        if fork and not source.has_replies:
            return None
        if fork:
            source = source._replace(session=await self._fork(source, capabilities))
        opened = await super()._resume(source, location, capabilities, fork=False)
        if opened:
            # Grok keeps the rules that a session began with, and ignores any others.
            self._unsent_instructions = location["_meta"].get("rules", "")
        return opened

    async def _fork(self, source: ResumeToken, capabilities: Json) -> str:
        folder = source.workdir
        params = {"sourceSessionId": source.session, "sourceCwd": folder, "newCwd": folder}
        try:
            return str((await self.rpc.call("_x.ai/session/fork", params))["newSessionId"])
        except RpcError as error:
            kind = SessionLost if await self._is_unlisted(source, capabilities) else HarnessDropped
            message = f"grok cannot fork the session {source.session}: {error_text(error)}"
            raise kind(message) from None

    def _on_notification(self, method: str, params: Json) -> None:
        update, turn = params.get("update") or {}, self._live_turn
        if method == "_x.ai/session_notification" and self.turn:
            self._on_event(self.turn, params)
        elif update.get("sessionUpdate") == "agent_message_chunk":
            # The text of a failed request may arrive after the event for its retry.
            if (params.get("_meta") or {}).get("streamStartMs", math.inf) <= self._retried_at:
                return
        elif update.get("sessionUpdate") in ("tool_call", "tool_call_update"):
            # A subagent's calls come under its own session, and are part of this turn too.
            params = {"update": _as_standard_call(update)}
        super()._on_notification(method, params)
        if turn:
            turn.waiter.wake()

    def _on_event(self, turn: Turn, params: Json) -> None:
        update, session = params.get("update") or {}, params.get("sessionId", "")
        match update:
            case {"sessionUpdate": "response_completed", "usage": usage} if usage is not None:
                counts = _Usage.parse(usage, cli="grok", what="usage").model_dump()
                model = self._subagents.get(session, {}).get("model") or self.model
                turn.spent(Spend(model=model, **counts))
            case {"sessionUpdate": "auto_compact_completed"}:
                turn.listener.notice(_UNCOUNTED_COMPACTION, "warning")
            case {"sessionUpdate": "retry_state", "type": "retrying"}:
                reason = update.get("reason") or update.get("message") or "the request failed"
                turn.listener.notice(f"grok is retrying: {reason}")
                if session == self.session:
                    turn.handle("_hmz/restarted", {})
                    self._retried_at = (params.get("_meta") or {}).get("agentTimestampMs", 0)
            case {
                "sessionUpdate": "subagent_spawned" | "subagent_finished",
                "child_session_id": id,
            }:
                self._subagents.setdefault(id, update)
                report = self._report_subagent(turn, update, self._subagent_hooks)
                self._subagent_hooks = self._services.spawn(report)

    async def _report_subagent(
        self, turn: Turn, update: Json, previous: asyncio.Task[None] | None
    ) -> None:
        if previous:
            await asyncio.wait([previous])
        if turn.status.is_stopping:
            return
        name = self._subagents[update["child_session_id"]].get("subagent_type") or "subagent"
        if update["sessionUpdate"] == "subagent_spawned":
            await turn.listener.subagent_started(name, update.get("description") or "")
        else:
            await turn.listener.subagent_stopped(name, update.get("output") or "")

    async def _on_request(self, method: str, params: Json) -> Any:
        turn = self._live_turn
        match method:
            case "_x.ai/hooks/run":
                # An error reply would let the tool run, so a changed message is a refusal too.
                refusal: str | None = "hmz cannot read this call, so it is refused."
                with suppress_and_log(logger, "reading a tool call", KeyError, TypeError):
                    refusal = await self._check_tool(turn, params) if turn else TURN_STOPPED
                return {} if refusal is None else {"decision": "deny", "reason": refusal}
            case "_x.ai/ask_user_question":
                answers = {}
                for one in params["questions"]:
                    options = [option["label"] for option in one.get("options") or ()]
                    answer = await turn.listener.ask(one["question"], options) if turn else None
                    answers[one["question"]] = [_NO_ANSWER if answer is None else answer]
                return {"outcome": "accepted", "answers": answers}
        return await super()._on_request(method, params)

    async def _check_tool(self, turn: Turn, params: Json) -> str | None:
        id, name = params["toolUseId"], params["toolName"]
        call = {"toolCallId": id, "title": name, "rawInput": params["toolInput"]}
        if params.get("toolInputTruncated"):
            # The whole input is in the call's own update, which is sent at the same time.
            await turn.waiter.until_or_timeout(lambda: turn.tools.has_input(id), _INPUT_SECONDS)
            if not turn.tools.has_input(id):
                return "This call is too long to be checked. Split it up."
            del call["rawInput"]
        checked, refusal = await turn.tools.check(_as_standard_call(call))
        if refusal is not None or turn.status.is_stopping:
            return TURN_STOPPED if refusal is None else refusal
        # A subagent has a tool list of its own.
        if name in self._disabled:
            return f"{name} is turned off here."
        is_isolated = checked.input.get("isolation") == "worktree"
        is_background = checked.input.get("background") is not False
        if name == "spawn_subagent" and (is_background or is_isolated):
            return _FOREGROUND_ONLY
        if (text := self._take_steers()) and not await self._interject(text):
            self._steers.append(text)
        return None


def _as_standard_call(update: Json) -> Json:
    """Return a tool call's update with its name, kind and outcome where other CLIs have them."""
    update = dict(update)
    if update.get("title") == "run_terminal_command":
        update["kind"] = "execute"
    match update.get("rawInput"):
        case {"tool_name": str(name), "tool_input": arguments}:
            # Not for any other tool, or extra arguments could hide its real ones from the hook.
            if "__" in name and update.get("title") in ("use_tool", name):
                update |= {"title": name, "rawInput": arguments}
    # A call whose arguments are in a file is only known once Grok has read that, and asks the hook.
    title = str(update.get("title"))
    if title == "use_tool" or title.startswith("Read MCP source: "):
        update |= {"title": None, "rawInput": None}
    match update.get("rawOutput"):
        case {"type": "MCP", "output": dict(output)}:
            update["rawOutput"] = "\n".join(map(str, output.values()))
        case {"type": "Bash", "exit_code": status}:
            update["rawOutput"] = {"exitCode": status} if status else None
    return update

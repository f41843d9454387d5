"""One turn: it translates the CLI's events for the listener, and answers the extension."""

import asyncio
from collections.abc import Collection, Sequence
from functools import partial

from hmz.flows.errors import HarnessUnrecoverable
from hmz.plugins import (
    TURN_STOPPED,
    Answer,
    Image,
    Json,
    Services,
    TurnCalls,
    TurnListener,
    UsageReporter,
    one_line,
)
from hmz_driver_pi._cli import Cli
from hmz_driver_pi._messages import Content, Reply, Usage, failure_for_command

_DRAIN_SECONDS = 0.5


class Turn:
    def __init__(
        self, cli: Cli, listener: TurnListener, services: Services, servers: Collection[str]
    ) -> None:
        self.calls = TurnCalls(services)
        self.unread_prompts = 0
        """The prompts and steers that the CLI was sent and has not yet given to the model."""
        self.reply: Reply | None = None
        self.is_answered = False
        self._cli = cli
        self._listener = listener
        self._servers = servers
        self._usage = UsageReporter(listener, cli.name)
        self._is_settled = False
        self._is_requesting = False
        self._has_compacted = False
        self._http_status: int | None = None
        self._subagents_said: dict[str, str] = {}

    def send(self, text: str, images: Sequence[Image] = ()) -> None:
        """Send a prompt, which joins the agent's run if there is one, and else starts one."""
        if text.startswith("/"):  # It would be taken for one of the CLI's commands.
            text = f" {text}"
        elif not text.strip():  # Providers refuse a blank text.
            text = "(no text)"
        parts = [
            {"type": "image", "data": one.base64, "mimeType": one.media_type} for one in images
        ]
        self.unread_prompts += 1
        prompt = {"type": "prompt", "id": "turn", "message": text, "images": parts}
        self._cli.lines.send({**prompt, "streamingBehavior": "steer"})

    async def answer(self) -> Answer:
        """Wait until the agent has finished. If cancelled, stop it first."""
        try:
            await self._cli.waiter.until(self._is_over)
            self.is_answered = True
            await self.calls.join()
        except asyncio.CancelledError:
            await self._abort()
            raise
        if failure := self._failure():
            raise failure
        if self.reply is None:
            raise HarnessUnrecoverable(f"{self._cli.name} ended the turn with no reply")
        self._usage.warn_if_nothing_reported()
        cut_short = "it reached the output limit" if self.reply.stop_reason == "length" else ""
        return Answer(self.reply.text, cut_short=cut_short)

    async def decide(self, request: Json) -> str | None:
        """Answer the extension: with a reason to refuse a tool or request, or the user's answer."""
        match request:
            case {"kind": "tool", "name": name, "input": input}:
                call = partial(self._listener.before_tool, self._tool_name(name), input)
                return await self.calls.ask(call)
            case {"kind": "question", "question": question, "options": options}:
                return await self.calls.ask(partial(self._listener.ask, question, options))
        self._is_requesting, self._http_status = not self.calls.is_stopping, None
        return None if self._is_requesting else TURN_STOPPED

    async def answer_dialog(self, dialog: Json) -> Json:
        """Put a dialog of one of the user's extensions to the flow, as a question."""
        is_confirm = dialog["method"] == "confirm"
        question = "\n".join(filter(None, (dialog.get("title"), dialog.get("message"))))
        options = ("yes", "no") if is_confirm else dialog.get("options", ())
        answer = await self.calls.ask(partial(self._listener.ask, question, options))
        if answer is None or self.calls.is_stopping:
            return {"cancelled": True}
        return {"confirmed": answer.lower() == "yes"} if is_confirm else {"value": answer}

    def receive(self, event: Json) -> None:
        listener, cli = self._listener, self._cli.name
        listener.alive()
        match event:
            case {"type": "message_update", "assistantMessageEvent": {"type": "text_delta"} as new}:
                listener.saying(new["delta"])
            case {"type": "message_end", "message": {"role": "user"}}:
                self.unread_prompts = max(self.unread_prompts - 1, 0)
                self._is_settled = False
            case {"type": "message_end", "message": {"role": "assistant"} as message}:
                self.reply = reply = self._count(message)
                self._has_compacted = False
                if reply.text and reply.stop_reason not in ("error", "aborted"):
                    listener.said(reply.text)
            case {"type": "agent_settled"} | {"type": "agent_end", "isTerminal": True}:
                self._is_settled = True
            case {"type": "response", "id": "turn", "success": False}:
                self.calls.failure = failure_for_command(cli, event.get("error"))
            case {"id": "turn", "data": {"disposition": "handled"}} | {"agentInvoked": False}:
                reason = one_line(self._cli.notification) or "it gave no reason"
                self.calls.failure = HarnessUnrecoverable(
                    f"one of {cli}'s extensions kept the prompt from the model: {reason}"
                )
            case {"type": "hmz_response", "status": int(status)}:
                self._http_status = status if status >= 400 else None
            case {"type": "auto_retry_start"}:
                listener.notice(f"{cli} is retrying: {one_line(event.get('errorMessage'))}")
            case {"type": "compaction_end", "result": {"usage": usage}}:
                model = f"{self.reply.provider}/{self.reply.model}" if self.reply else ""
                self._usage.report(Usage.parse(usage, cli=cli, what="usage").spend(model))
            case {"type": "auto_compaction_end", "result": dict()}:
                text = f"{cli} compacted its history. It reports no usage for that"
                listener.notice(text, "warning")
                self._has_compacted = not event.get("willRetry")
            case {"type": "agent_end"} if self._has_compacted and self.reply:
                # After an answer and a compaction, omp says that it will go on, and never does.
                self._is_settled = self.reply.stop_reason == "stop"
            case {"type": "extension_ui_request", "method": "notify", "message": text}:
                self.calls.tell(partial(listener.notify, text))
            case {"type": "extension_error"}:
                listener.notice(f"an extension failed: {one_line(event.get('error'))}", "warning")
            case {"type": "subagent_lifecycle", "payload": subagent}:
                self._report_subagent(subagent)
            case {"type": "subagent_event", "payload": {"id": id, "event": inner}}:
                if inner["type"] == "message_end" and inner["message"]["role"] == "assistant":
                    if text := self._count(inner["message"]).text:
                        self._subagents_said[id] = text
                else:
                    self._report_tool(inner, f"{id}/")
            case _:
                self._report_tool(event, "")

    def _is_over(self) -> bool:
        # A failed run leaves its steers in the queue.
        is_done = self._is_settled and (not self.unread_prompts or self._failure() is not None)
        return is_done or self.calls.failure is not None

    def _failure(self) -> Exception | None:
        failed_reply = self.reply.failure(self._cli.name, self._http_status) if self.reply else None
        return self.calls.failure or failed_reply

    async def _abort(self) -> None:
        self.calls.end()
        cli = self._cli
        await cli.waiter.until_or_timeout(
            lambda: not self._is_requesting or cli.lines.failure, _DRAIN_SECONDS
        )
        if not self.unread_prompts:  # Otherwise the conversation ends the process.
            cli.lines.send({"type": "abort"})
            await cli.waiter.until(lambda: self._is_settled or cli.lines.failure)

    def _count(self, message: Json) -> Reply:
        reply = Reply.parse(message, cli=self._cli.name, what="reply")
        self._is_requesting = False
        self._usage.report(reply.usage.spend(f"{reply.provider}/{reply.model}"))
        return reply

    def _report_tool(self, event: Json, prefix: str) -> None:
        match event:
            case {"type": "tool_execution_start", "toolCallId": id, "toolName": name}:
                input = args if isinstance(args := event.get("args"), dict) else {}
                self._listener.tool_called(prefix + id, self._tool_name(name), input)
            case {"type": "tool_execution_end", "toolCallId": id, "result": result}:
                text = Content.parse(result, cli=self._cli.name, what="tool result").text
                self._listener.tool_finished(prefix + id, text, failed=bool(event.get("isError")))

    def _report_subagent(self, subagent: Json) -> None:
        name = subagent.get("agent") or subagent["id"]
        if subagent["status"] == "started":
            task = subagent.get("description") or ""
            self.calls.tell(partial(self._listener.subagent_started, name, task))
        else:
            said = self._subagents_said.pop(subagent["id"], "")
            self.calls.tell(partial(self._listener.subagent_stopped, name, said))

    def _tool_name(self, name: str) -> str:
        for server in self._servers:  # pi writes a dash as an underscore.
            if name.startswith(prefix := f"mcp__{server.replace('-', '_')}__"):
                return f"mcp__{server}__{name.removeprefix(prefix)}"
        return "Bash" if name in ("bash", "powershell") else name

"""One hmz turn: a prompt, and every Kimi turn that follows from it."""

import asyncio
import copy
import logging
import uuid
from collections.abc import Coroutine
from typing import Any

from hmz.flows.errors import FlowException, HarnessKilled, HarnessUnrecoverable
from hmz.plugins import (
    TURN_STOPPED,
    Answer,
    Json,
    Prompt,
    Services,
    TurnListener,
    TurnStatus,
    Waiter,
    one_line,
    suppress_and_log,
)
from hmz_driver_kimi._approvals import PendingApprovals
from hmz_driver_kimi._failures import failure_instead_of_retry, translate_turn_error
from hmz_driver_kimi._messages import Retry, TurnError, TurnResult
from hmz_driver_kimi._server import Server
from hmz_driver_kimi._translator import MessageTranslator

logger = logging.getLogger("hmz.driver.kimi")

_MAX_OBJECTIVE_UNITS = 4000
_TRUNCATION_NOTE = "… (the user's message has the rest of this objective)"


class Turn:
    """Sends the prompt and follows Kimi's events until it is idle. Create it in the turn's task."""

    def __init__(
        self, server: Server, path: str, listener: TurnListener, services: Services
    ) -> None:
        self._server = server
        self._path = path
        self._listener = listener
        self._services = services
        self._status = TurnStatus()
        self.waiter = Waiter(lambda: server.failure)
        self.awaiting_usage: set[str] = set()
        """The agents that have sent a model request whose usage has not been reported."""
        self._translator = MessageTranslator(listener)
        self._approvals = PendingApprovals(listener, services)
        self._has_stopped = asyncio.Event()
        self._request_lock = asyncio.Lock()
        self._pending_prompts: set[str] = set()
        """The prompts that Kimi has neither finished nor merged into its running turn."""
        self._is_running = False
        self._goal: Json | None = None
        self._round_reported = False
        self._result: TurnResult | None = None
        self._hit_output_limit = False
        self._hook_block_reason = "it gave no reason"

    async def run(self, preface: str, prompt: Prompt, settings: Json) -> Answer:
        try:
            # Shielded, because Kimi would act on the request even if this stopped waiting for it.
            await asyncio.shield(self._services.spawn(self._start(preface, prompt, settings)))
            await self.waiter.until(lambda: self._is_idle or self._status.failure)
            # A server that is being killed also goes idle, by cancelling its turns.
            if failure := self._status.failure or self._server.failure:
                raise copy.copy(failure)
            await self._report_goal()
            return self._answer()
        except asyncio.CancelledError:
            await self.waiter.drain(
                lambda: not self.awaiting_usage or self._is_idle, lambda: self._server.message_count
            )
            raise
        finally:
            try:
                with suppress_and_log(logger, "stopping the turn", FlowException):
                    await self._stop()
            finally:
                self._status.end()
                self._has_stopped.set()

    async def steer(self, text: str) -> bool:
        async with self._request_lock:
            if self._status.is_stopping or self._is_idle:
                return False
            try:
                id = await self._submit(text, {})
            except FlowException as error:
                logger.debug("submitting a steer failed: %s", error)
                return False
            # If Kimi's turn has just ended, the prompt starts the next one, which `run` waits for.
            with suppress_and_log(logger, "steering", FlowException):
                await self._post("/prompts:steer", {"prompt_ids": [id]})
            return True

    def handle(self, type: str, payload: Json) -> None:
        self._translator.handle(type, payload)
        match type, payload:
            case "turn.started", {"agentId": "main"}:
                self._is_running, self._round_reported = True, False
            case "turn.ended", {"agentId": "main"}:
                self._is_running, self._result = False, _parse_result(payload)
                if self._result.reason != "cancelled":
                    self._end_round()
            case "prompt.completed" | "prompt.aborted", {"promptId": id} if (
                id in self._pending_prompts
            ):
                self._pending_prompts.remove(id)
                if type == "prompt.completed":
                    self._result = self._result or _parse_result(payload)
            case "prompt.steered", {"promptIds": ids}:
                self._pending_prompts.difference_update(ids)
            case "turn.step.started", {"agentId": agent} if not self._status.is_stopping:
                self.awaiting_usage.add(agent)
            case "turn.step.completed", {"agentId": "main"}:
                self._hit_output_limit = payload.get("finishReason") == "max_tokens"
            case "hook.result", {"blocked": True, "content": reason}:
                self._hook_block_reason = one_line(reason)
            case "turn.step.retrying", _ if self._status.failure is None:
                retry = Retry.parse(payload, cli="kimi", what="retry")
                self._status.failure = failure_instead_of_retry(retry)
                if self._status.failure is None:
                    reason = retry.error_message or "a request failed"
                    self._listener.notice(f"kimi is retrying: {reason}")
            case "goal.updated", _:
                self._goal = payload.get("snapshot")
            case "event.approval.requested", {"approval_id": id}:
                # The flow's hooks have already allowed this call, in `on_hook`.
                self._spawn_reply(self._post(f"/approvals/{id}", {"decision": "approved"}))
            case "event.question.requested", {"question_id": id, "questions": questions}:
                self._spawn_reply(self._ask(id, questions))
        self.waiter.wake()

    async def on_hook(self, hook: Json) -> str | None:
        refusal = None
        if hook["hook_event_name"] == "Stop":
            # A subagent's end also fires this hook, while the tool that started it is running.
            if not self._translator.is_using_tools:
                self._end_round()
        elif not self._status.is_stopping:
            refusal = await self._approvals.reason_to_refuse(hook["tool_name"], hook["tool_input"])
        if self._status.is_stopping:
            # Any answer, even a refusal, would make Kimi send another model request.
            await self._has_stopped.wait()
            return TURN_STOPPED
        return refusal

    @property
    def _has_active_goal(self) -> bool:
        return self._goal is not None and self._goal.get("status") == "active"

    @property
    def _is_idle(self) -> bool:
        return not (self._pending_prompts or self._is_running or self._has_active_goal)

    async def _start(self, preface: str, prompt: Prompt, settings: Json) -> None:
        async with self._request_lock:
            if prompt.command == "goal":
                await self._server.enable_stop_hook()
                await self._configure(goal_objective=_truncate_objective(prompt.argument))
                self._goal = self._goal or {"status": "active"}
            if not self._status.is_stopping:
                await self._submit(preface + prompt.argument, settings)

    async def _submit(self, text: str, settings: Json) -> str:
        id = f"msg_{uuid.uuid4().hex}"
        self._pending_prompts.add(id)
        content = [*settings.get("content", ()), {"type": "text", "text": text}]
        try:
            await self._post("/prompts", {"prompt_id": id, **settings, "content": content})
        except FlowException:
            self._pending_prompts.discard(id)
            self.waiter.wake()
            raise
        return id

    async def _stop(self) -> None:
        """Cancel the goal, the queued prompts and the running turn, and wait until Kimi is idle."""
        async with self._request_lock:
            if self._goal is not None:
                # This fails if the goal has only just ended.
                with suppress_and_log(logger, "cancelling the goal", HarnessUnrecoverable):
                    await self._configure(goal_control="cancel")
                self._goal = None
            if not self._is_idle:
                paths = [*(f"/prompts/{id}:abort" for id in self._pending_prompts), ":abort"]
                await asyncio.gather(*map(self._try_abort, paths))
                await self.waiter.until(lambda: self._is_idle)

    async def _try_abort(self, path_suffix: str) -> None:
        with suppress_and_log(logger, f"POST {path_suffix}", FlowException):
            await self._post(path_suffix)

    def _answer(self) -> Answer:
        result = self._result or TurnResult(reason="aborted")
        text, error = self._translator.last_message, result.error or TurnError()
        match result.reason:
            case "completed" if result.stop_reason:
                return Answer(text, cut_short=f"kimi stopped it ({result.stop_reason})")
            case "completed" if self._hit_output_limit:
                return Answer(text, cut_short="it reached the output limit")
            case "completed":
                return Answer(text)
            case "failed" if error.code == "loop.max_steps_exceeded":
                return Answer(text, cut_short="it reached kimi's max_steps_per_turn")
            case "failed":
                raise translate_turn_error(error)
            case "blocked":
                raise HarnessUnrecoverable(
                    f"kimi: a UserPromptSubmit hook blocked the prompt: {self._hook_block_reason}"
                )
            # The agent may give its own goal a deadline.
            case "cancelled" if self._goal is not None:
                return Answer(text)
        raise HarnessKilled(f"kimi ended the turn early (reason: {result.reason})")

    def _end_round(self) -> None:
        if self._has_active_goal and not self._round_reported:
            self._round_reported = True
            self._listener.round_ended()

    async def _report_goal(self) -> None:
        if self._goal is not None and self._goal.get("status") == "blocked":
            reason = self._goal.get("terminalReason")
            message = "kimi stopped with the goal not met" + (f": {reason}" if reason else "")
            self._listener.notice(message, "warning")
            await self._listener.notify(message)

    async def _ask(self, id: str, questions: list[Json]) -> None:
        answers: Json = {}
        for one in questions:
            await self._listener.notify(one["question"])
            options = [option["label"] for option in one.get("options", ())]
            if (answer := await self._listener.ask(one["question"], options)) is not None:
                answers[one["id"]] = {"kind": "other", "text": answer}
        if self._status.is_stopping:
            return
        if answers:
            await self._post(f"/questions/{id}", {"answers": answers})
        else:
            await self._post(f"/questions/{id}:dismiss")

    def _spawn_reply(self, work: Coroutine[Any, Any, None]) -> None:
        async def reply() -> None:
            # Kimi returns an error for a dismissal that worked, and for a reply after an abort.
            with suppress_and_log(logger, "replying to a request", FlowException):
                await work

        self._services.spawn(reply())

    async def _configure(self, **agent_config: str) -> None:
        await self._post("/profile", {"agent_config": agent_config})

    async def _post(self, path_suffix: str, body: Json | None = None) -> None:
        await self._server.post(self._path + path_suffix, body)


def _parse_result(payload: Json) -> TurnResult:
    return TurnResult.parse(payload, cli="kimi", what="result")


def _truncate_objective(text: str) -> str:
    # Kimi counts UTF-16 code units.
    units = text.encode("utf-16-le", "replace")
    if len(units) <= 2 * _MAX_OBJECTIVE_UNITS:
        return text
    room = 2 * (_MAX_OBJECTIVE_UNITS - len(_TRUNCATION_NOTE))
    return units[:room].decode("utf-16-le", "ignore") + _TRUNCATION_NOTE

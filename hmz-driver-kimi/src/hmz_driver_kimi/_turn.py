"""One of hmz's turns: a prompt, and all of Kimi's turns that follow from it."""

import asyncio
import uuid
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from hmz.flows.errors import FlowException, HarnessKilled, HarnessUnrecoverable, SessionError
from hmz.plugins import Answer, Json, Prompt, Services, TurnListener
from hmz_driver_kimi._failures import failure_behind, failure_of_turn
from hmz_driver_kimi._narrator import Narrator
from hmz_driver_kimi._server import Server
from hmz_driver_kimi._verdicts import Verdicts

STOPPED = "The turn was stopped."

_LONGEST_OBJECTIVE = 4000
_REST_IS_IN_THE_PROMPT = "… (the user's message has the rest of this objective)"


class Turn:
    """Made in the task that takes it, to know of that task's cancellation before the task does."""

    def __init__(
        self, server: Server, path: str, listener: TurnListener, services: Services
    ) -> None:
        self._server = server
        self._path = path
        self._listener = listener
        self._services = services
        self._task = asyncio.current_task()
        self._narrator = Narrator(listener)
        self._verdicts = Verdicts(listener, services)
        self._changed = asyncio.Event()
        self._over = asyncio.Event()
        self._posting = asyncio.Lock()
        self._prompts: set[str] = set()
        """Those that Kimi has yet to finish, or to fold into its turn."""
        self._running = False
        self._goal: Json | None = None
        self._round_reported = False
        self._ending: Json = {}
        self._failure: Exception | None = None

    async def take(self, preface: str, prompt: Prompt, settings: Json) -> Answer:
        try:
            # Shielded, as Kimi would act on a request whose reply nobody waited for.
            await asyncio.shield(self._services.spawn(self._begin(preface, prompt, settings)))
            await self._until(lambda: self._is_idle or self._failure)
            if self._failure is not None:
                raise self._failure
            await self._report_goal()
            return self._answer()
        finally:
            try:
                with suppress(FlowException):
                    await self._wind_down()
            finally:
                self._over.set()

    async def steer(self, text: str) -> bool:
        async with self._posting:
            if self._is_stopping or self._is_idle:
                return False
            try:
                id = await self._submit(text, {})
            except FlowException:
                return False
            # If Kimi's turn has just ended, the prompt runs as the next, and is waited for.
            with suppress(FlowException):
                await self._post("/prompts:steer", {"prompt_ids": [id]})
            return True

    def hear(self, type: str, payload: Json) -> None:
        self._narrator.hear(type, payload)
        match type, payload:
            case "turn.started", {"agentId": "main"}:
                self._running, self._round_reported = True, False
            case "turn.ended", {"agentId": "main"}:
                self._running, self._ending = False, payload
                if payload.get("reason") != "cancelled":
                    self._end_round()
            case "prompt.completed" | "prompt.aborted", {"promptId": id} if id in self._prompts:
                self._prompts.remove(id)
                self._ending = self._ending or payload
            case "prompt.steered", {"promptIds": ids}:
                self._prompts.difference_update(ids)
            case "turn.step.retrying", _ if self._failure is None:
                self._failure = failure_behind(payload)
                if self._failure is None:
                    reason = payload.get("errorMessage") or "a request failed"
                    self._listener.notice(f"kimi is trying again: {reason}")
            case "goal.updated", _:
                self._goal = payload.get("snapshot")
            case "event.approval.requested", {"approval_id": id}:
                # The flow has had its say at the gate.
                self._reply(self._post(f"/approvals/{id}", {"decision": "approved"}))
            case "event.question.requested", {"question_id": id, "questions": questions}:
                self._reply(self._ask(id, questions))
        self.wake()

    async def hold(self, hook: Json) -> str | None:
        refusal = None
        if hook["hook_event_name"] == "Stop":
            # A subagent stops too, while the tool that started it is running.
            if not self._narrator.is_using_tools:
                self._end_round()
        elif not self._is_stopping:
            refusal = await self._verdicts.refusal(hook["tool_name"], hook["tool_input"])
        if self._is_stopping:
            # Any answer, even a refusal, would have Kimi send another request.
            await self._over.wait()
            return STOPPED
        return refusal

    def wake(self) -> None:
        self._changed.set()

    @property
    def _is_stopping(self) -> bool:
        is_cancelled = self._task and self._task.cancelling()
        return bool(self._over.is_set() or self._failure or is_cancelled)

    @property
    def _is_pursuing_goal(self) -> bool:
        return self._goal is not None and self._goal.get("status") == "active"

    @property
    def _is_idle(self) -> bool:
        return not (self._prompts or self._running or self._is_pursuing_goal)

    async def _begin(self, preface: str, prompt: Prompt, settings: Json) -> None:
        async with self._posting:
            if prompt.command == "goal":
                await self._server.hold_rounds()
                await self._configure(goal_objective=_objective(prompt.argument))
                self._goal = self._goal or {"status": "active"}
            if not self._is_stopping:
                await self._submit(preface + prompt.argument, settings)

    async def _submit(self, text: str, settings: Json) -> str:
        id = f"msg_{uuid.uuid4().hex}"
        self._prompts.add(id)
        content = [{"type": "text", "text": text}]
        try:
            await self._post("/prompts", {"prompt_id": id, "content": content, **settings})
        except FlowException:
            self._prompts.discard(id)
            self.wake()
            raise
        return id

    async def _until(self, reached: Callable[[], object]) -> None:
        while self._server.failure is None:
            if reached():
                return
            self._changed.clear()
            await self._changed.wait()
        raise self._server.failure

    async def _wind_down(self) -> None:
        """Leave no goal, no queued prompt and nothing running."""
        async with self._posting:
            if self._goal is not None:
                with suppress(HarnessUnrecoverable):  # It has only just ended.
                    await self._configure(goal_control="cancel")
                self._goal = None
            if not self._is_idle:
                aborts = [self._post(f"/prompts/{id}:abort") for id in self._prompts]
                await asyncio.gather(*aborts, self._post(":abort"), return_exceptions=True)
                await self._until(lambda: self._is_idle)

    def _answer(self) -> Answer:
        match self._ending.get("reason"):
            case "completed":
                return Answer(self._narrator.last_message)
            case "failed":
                raise failure_of_turn(self._ending.get("error") or {})
            case "blocked":
                raise SessionError("a UserPromptSubmit hook in kimi's settings refused the prompt")
            # The agent may give its own goal a deadline.
            case "cancelled" if self._goal is not None:
                return Answer(self._narrator.last_message)
        raise HarnessKilled("kimi broke off the turn")

    def _end_round(self) -> None:
        if self._is_pursuing_goal and not self._round_reported:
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
        if self._is_stopping:
            return
        if answers:
            await self._post(f"/questions/{id}", {"answers": answers})
        else:
            await self._post(f"/questions/{id}:dismiss")

    def _reply(self, work: Coroutine[Any, Any, None]) -> None:
        async def quietly() -> None:
            # Kimi reports an error for a dismissal that worked, and for a reply after an abort.
            with suppress(FlowException):
                await work

        self._services.spawn(quietly())

    async def _configure(self, **agent_config: str) -> None:
        await self._post("/profile", {"agent_config": agent_config})

    async def _post(self, tail: str, body: Json | None = None) -> None:
        await self._server.post(self._path + tail, body)


def _objective(text: str) -> str:
    # Kimi counts UTF-16 code units.
    units = text.encode("utf-16-le", "replace")
    if len(units) <= 2 * _LONGEST_OBJECTIVE:
        return text
    room = 2 * (_LONGEST_OBJECTIVE - len(_REST_IS_IN_THE_PROMPT))
    return units[:room].decode("utf-16-le", "ignore") + _REST_IS_IN_THE_PROMPT

"""One turn, from its prompt until the thread and its subagents are idle."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from hmz.flows.errors import FlowException, HarnessDropped, HarnessError, HarnessUnrecoverable
from hmz.plugins import Answer, Json, Prompt, Spend, TurnListener
from hmz_driver_codex import _schemas as schemas
from hmz_driver_codex._failures import failure_of, is_worth_codex_retrying
from hmz_driver_codex._narrator import Narrator
from hmz_driver_codex._requests import Requests, message
from hmz_driver_codex._threads import Thread, Threads

_OBJECTIVE_CHARACTERS = 4000
_OBJECTIVE_GOES_ON = "… (cut short: the whole objective is in the user's last message)"


class Turn:
    """The threads' reader until the next turn. Make it in the task that runs the turn."""

    def __init__(
        self, threads: Threads, prompt: Prompt, listener: TurnListener, missing_key: str | None
    ) -> None:
        self._threads = threads
        self._server = threads.server
        self._main = threads.main
        self._prompt = prompt
        self._listener = listener
        self._missing_key = missing_key
        self._narrator = Narrator(threads, listener, self._tell, self._aside)
        requests = Requests(threads, listener, self._narrator, self.is_over)
        self.answer, self.judge = requests.answer, requests.judge
        self._task = asyncio.current_task()
        self._telling: set[asyncio.Task[None]] = set()
        self._failure: HarnessError | None = None
        self._retried: list[Json] = []
        """The errors since the model last replied."""
        self._answered = False
        self._ended = False

    def is_over(self) -> bool:
        # A spent budget cancels the task from inside `spent`, and the next request must know.
        return self._ended or bool(self._failure or (self._task and self._task.cancelling()))

    async def take(self) -> Answer:
        """If it fails or is cancelled, Codex is stopped first."""
        # A goal that was cut may have started one last round.
        await self._threads.stop()
        self._threads.reader = self
        sending = self._server.services.spawn(self._send())
        try:
            await self._threads.until(self._is_done)
            if self._failure is not None:
                raise self._failure
            await asyncio.gather(*self._telling)
        except asyncio.CancelledError:
            await self._stop(sending)
            await self._threads.end_commands()
            raise
        except Exception:
            await self._stop(sending)
            raise
        await self._stop(sending)
        return Answer(self._narrator.answer)

    async def steer(self, text: str) -> bool:
        with suppress(FlowException):
            await self._threads.until(
                lambda: self._main.running or self._answered or self.is_over()
            )
            if (turn := self._main.running) and not self.is_over():
                await self._server.call(
                    "turn/steer", threadId=self._main.id, expectedTurnId=turn, input=_input(text)
                )
                return True
        return False

    def spent(self, spend: Spend) -> None:
        self._listener.spent(spend)

    def read(self, thread: Thread, method: str, params: Json) -> None:
        self._listener.alive()
        self._narrator.read(thread, method, params)
        if thread is not self._main or self.is_over():
            return
        match method, params:
            case "turn/completed", {"turn": turn}:
                self._round_ended(turn)
            case "error", {"willRetry": True, "error": error}:
                self._retrying(error)
            case "item/completed", {"item": {"type": "commandExecution" | "fileChange"}}:
                self._retried.clear()
            case "rawResponse/completed", _:
                self._retried.clear()

    def _is_done(self) -> bool:
        return self._failure is not None or (self._answered and self._threads.are_idle)

    async def _send(self) -> None:
        text, schema = self._prompt.argument, None
        is_goal = self._prompt.command == "goal"
        if self._prompt.output_schema is not None:
            wanted = self._prompt.output_schema.model_json_schema()
            # A goal's turns take no settings of their own.
            if is_goal or (schema := schemas.strict(wanted)) is None:
                text += f"\n\n{schemas.in_words(wanted)}"
        try:
            if is_goal:
                await self._set_goal(text)
            else:
                await self._start(text, schema)
        except FlowException as error:
            if self._server.failure is None:
                self._failure = HarnessUnrecoverable(f"codex: {error}")
                self._threads.wake()

    async def _start(self, text: str, schema: Json | None) -> None:
        before = self._main.last_started
        await self._server.call(
            "turn/start", threadId=self._main.id, input=_input(text), outputSchema=schema
        )
        # Until then an interrupt would be refused, and the turn would run on.
        await self._threads.until(lambda: self._main.last_started != before or self._failure)

    async def _set_goal(self, objective: str) -> None:
        thread = self._main.id
        if len(objective) > _OBJECTIVE_CHARACTERS:
            whole = message("user", objective)
            await self._server.call("thread/inject_items", threadId=thread, items=[whole])
            room = _OBJECTIVE_CHARACTERS - len(_OBJECTIVE_GOES_ON)
            objective = objective[:room] + _OBJECTIVE_GOES_ON
        self._main.goal = "active"
        await self._server.call("thread/goal/set", threadId=thread, objective=objective)

    def _round_ended(self, turn: Json) -> None:
        goal = self._main.goal if self._prompt.command == "goal" else None
        if turn["status"] != "completed":
            self._fail(turn.get("error") or {"message": f"the turn was {turn['status']}"})
        elif goal == "active":
            self._listener.round_ended()
        else:
            self._answered = True
            if goal not in (None, "complete"):
                self._listener.notice(f"codex stopped with the goal not met: {goal}", "warning")

    def _retrying(self, error: Json) -> None:
        self._retried.append(error)
        if len(self._retried) > 1 and not is_worth_codex_retrying(error):
            self._fail(error)
        else:
            self._listener.notice(f"{self._failure_of(error)}; trying again")

    def _fail(self, error: Json) -> None:
        self._failure = self._failure_of(error)
        # A broken stream has a cause only for as long as Codex means to try again.
        if error.get("codexErrorInfo") == "other" and self._retried:
            earlier = self._failure_of(self._retried[-1])
            if isinstance(earlier, HarnessDropped):
                self._failure = HarnessDropped(str(self._failure))

    def _failure_of(self, error: Json) -> HarnessError:
        return failure_of(error, self._server.rate_limits, self._missing_key)

    def _tell(self, telling: Coroutine[Any, Any, None]) -> None:
        task = self._server.services.spawn(telling)
        self._telling.add(task)
        task.add_done_callback(self._telling.discard)

    def _aside(self, item: Json) -> None:
        self._tell(self._listener.notify(item["text"]))
        for question in item.get("questions") or ():
            self._server.services.spawn(self._ask_in_passing(question))

    async def _ask_in_passing(self, question: Json) -> None:
        """The agent works on meanwhile, so the answer reaches it only if its turn still runs."""
        title = question["title"]
        if (answer := await self._listener.ask(title, question.get("options") or ())) is not None:
            await self.steer(f"You asked: {title}\nThe answer: {answer}")

    async def _stop(self, sending: asyncio.Task[None]) -> None:
        self._ended = True
        self._threads.wake()
        await asyncio.wait([sending])
        await self._threads.stop()


def _input(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]

"""One turn, from its prompt until the thread and its subagents are idle."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from hmz.flows.errors import (
    FlowException,
    HarnessDropped,
    HarnessError,
    HarnessThrottled,
)
from hmz.plugins import (
    Answer,
    Json,
    Prompt,
    Spend,
    TurnListener,
    TurnStatus,
    UsageReporter,
    suppress_and_log,
)
from hmz_driver_codex._failures import (
    reason_cut_short,
    should_let_codex_retry,
    translate_blocking_hook,
    translate_failure,
)
from hmz_driver_codex._messages import ErrorNotification, TurnCompleted, TurnError, TurnResult
from hmz_driver_codex._requests import RequestHandler
from hmz_driver_codex._sender import PromptSender, text_input
from hmz_driver_codex._threads import SessionThreads, Thread
from hmz_driver_codex._translator import MessageTranslator

logger = logging.getLogger("hmz.driver.codex")

# In a row, with no command or edit between them.
_MAX_COMPACTIONS = 2


class Turn:
    """Handles the threads' messages until the next turn begins. Create it in the turn's task."""

    def __init__(
        self,
        threads: SessionThreads,
        prompt: Prompt,
        listener: TurnListener,
        missing_key: str | None,
    ) -> None:
        self.status = TurnStatus()
        self._threads = threads
        self._server = threads.server
        self._main = threads.main
        self._prompt = prompt
        self._listener = listener
        self._usage = UsageReporter(listener, "codex")
        self._missing_key = missing_key
        self._translator = MessageTranslator(
            threads, listener, self._spawn_hook, self._on_async_message
        )
        requests = RequestHandler(threads, listener, self._translator, self.status)
        self.answer, self.check_tool = requests.answer, requests.check_tool
        self._sender = PromptSender(threads, prompt, self.status)
        self._hook_tasks: set[asyncio.Task[None]] = set()
        self._retried_errors: list[TurnError] = []
        """The errors since the model last replied."""
        self._is_answered = False
        self._has_replied = False
        self._has_hit_usage_limit = False
        self._cut_short = ""
        self._blocked_by_hook: HarnessError | None = None
        self._compactions = 0

    async def run(self) -> Answer:
        """Send the prompt and return the answer. On failure or cancellation, stop Codex first."""
        # An interrupted goal may have started one more round.
        await self._threads.stop()
        self._threads.handler = self
        self._sender.send()
        try:
            await self._threads.waiter.until(self._is_done)
            if self.status.failure is not None:
                raise self.status.failure
            await asyncio.gather(*self._hook_tasks)
        except asyncio.CancelledError:
            await self._threads.drain()
            await self._stop()
            await self._threads.end_commands()
            raise
        except Exception as error:
            await self._stop()
            if isinstance(error, HarnessThrottled) and self._has_hit_usage_limit:
                error.resets_at = error.resets_at or await self._server.read_limit_reset()
            raise
        await self._stop()
        self._usage.warn_if_nothing_reported()
        return Answer(self._translator.answer, cut_short=self._cut_short)

    async def steer(self, text: str) -> bool:
        with suppress_and_log(logger, "steering", FlowException):
            await self._threads.waiter.until(
                lambda: self._main.running or self._is_answered or self.status.is_stopping
            )
            if (turn := self._main.running) and not self.status.is_stopping:
                await self._server.call(
                    "turn/steer",
                    threadId=self._main.id,
                    expectedTurnId=turn,
                    input=text_input(text),
                )
                return True
        return False

    def spent(self, spend: Spend) -> None:
        self._has_replied = True
        self._usage.report(spend)

    def handle(self, thread: Thread, method: str, params: Json) -> None:
        self._listener.alive()
        self._translator.handle(thread, method, params)
        if thread is not self._main or self.status.is_stopping:
            return
        match method, params:
            case "turn/completed", _:
                self._on_turn_completed(
                    TurnCompleted.parse(params, cli="codex", what="result").turn
                )
            case "error", _:
                notification = ErrorNotification.parse(params, cli="codex", what="error")
                if notification.will_retry:
                    self._on_retry(notification.error)
            case "item/completed", {"item": {"type": "commandExecution" | "fileChange"}}:
                self._retried_errors.clear()
                self._compactions = 0
            case "item/completed", {"item": {"type": "agentMessage"}}:
                self._has_replied = True
            case "hook/completed", {"run": {"status": "blocked" | "stopped"} as run}:
                self._blocked_by_hook = translate_blocking_hook(run)
            case "rawResponse/completed", _:
                self._retried_errors.clear()

    def _is_done(self) -> bool:
        return self.status.failure is not None or (self._is_answered and self._threads.are_idle)

    def _on_turn_completed(self, turn: TurnResult) -> None:
        goal = self._main.goal if self._prompt.command == "goal" else None
        if turn.status != "completed":
            self._on_error(turn.error or TurnError(message=f"the turn ended as {turn.status!r}"))
        elif self._blocked_by_hook and not self._has_replied:
            self.status.failure = self._blocked_by_hook
        elif goal == "active":
            self._listener.round_ended()
        else:
            self._is_answered = True
            if goal not in (None, "complete"):
                self._listener.notice(f"codex stopped with the goal not met: {goal}", "warning")

    def _on_error(self, error: TurnError) -> None:
        if (
            error.codex_error_info == "contextWindowExceeded"
            and self._compactions < _MAX_COMPACTIONS
        ):
            self._compactions += 1
            self._listener.notice("codex is compacting its full context")
            self._sender.compact_and_continue()
        elif self._has_replied and (reason := reason_cut_short(error)):
            self._is_answered, self._cut_short = True, reason
        else:
            self._fail(error)

    def _on_retry(self, error: TurnError) -> None:
        self._retried_errors.append(error)
        if len(self._retried_errors) > 1 and not should_let_codex_retry(error):
            self._fail(error)
        else:
            self._listener.notice(f"{self._translate(error)}; retrying")

    def _fail(self, error: TurnError) -> None:
        self.status.failure = self._translate(error)
        self._has_hit_usage_limit = error.codex_error_info == "usageLimitExceeded"
        # Codex gives a broken stream's cause only while it is retrying. The last error is "other".
        if error.codex_error_info == "other" and self._retried_errors:
            earlier = self._translate(self._retried_errors[-1])
            if isinstance(earlier, HarnessDropped):
                self.status.failure = HarnessDropped(str(self.status.failure))

    def _translate(self, error: TurnError) -> HarnessError:
        return translate_failure(error, self._server.rate_limits, self._missing_key)

    def _spawn_hook(self, call: Coroutine[Any, Any, None]) -> None:
        task = self._server.services.spawn(call)
        self._hook_tasks.add(task)
        task.add_done_callback(self._hook_tasks.discard)

    def _on_async_message(self, item: Json) -> None:
        self._spawn_hook(self._listener.notify(item["text"]))
        for question in item.get("questions") or ():
            self._server.services.spawn(self._ask_without_pausing(question))

    async def _ask_without_pausing(self, question: Json) -> None:
        """The agent keeps working, so it gets the answer only if its turn is still running."""
        title = question["title"]
        if (answer := await self._listener.ask(title, question.get("options") or ())) is not None:
            await self.steer(f"You asked: {title}\nThe answer: {answer}")

    async def _stop(self) -> None:
        self.status.end()
        self._threads.wake()
        await self._sender.wait()
        await self._threads.stop()

"""One turn on one process, from its prompt until the CLI is idle."""

import asyncio
import logging

from hmz.plugins import (
    Answer,
    Json,
    Services,
    Spend,
    TurnListener,
    TurnStatus,
    UsageReporter,
    suppress_and_log,
)
from hmz_driver_claude._callbacks import Callbacks, stopped_response
from hmz_driver_claude._cli import Cli
from hmz_driver_claude._messages import COST_FIELD
from hmz_driver_claude._schemas import OutputSchema
from hmz_driver_claude._translator import MessageTranslator

logger = logging.getLogger("hmz.driver.claude")

_BUDGET_CHECK_SECONDS = 1


class Turn:
    """Handles the process's messages until the next turn begins. Create it in the turn's task."""

    def __init__(
        self, cli: Cli, listener: TurnListener, schema: OutputSchema | None, services: Services
    ) -> None:
        self.status = TurnStatus()
        self._cli = cli
        self._usage = UsageReporter(listener, "claude")
        self._listener = listener
        self._services = services
        self._translator = MessageTranslator(listener, schema, lambda: cli.has_subscription)
        self._callbacks = Callbacks(cli, listener, self.status)
        self._pending_requests: dict[str, asyncio.Task[None]] = {}
        self._streaming_reply_id: str | None = None
        cli.handler = self

    async def answer(self, *, looping: bool) -> Answer:
        """Wait until the CLI is idle, and return its answer. If cancelled, stop the CLI first."""
        try:
            await self._wait_until_idle()
            while looping and self._callbacks.has_jobs and self._translator.failure is None:
                await self._wait_for_next_round()
                await self._wait_until_idle()
        except asyncio.CancelledError:
            await self._stop()
            raise
        finally:
            self.status.end()
            for request_task in self._pending_requests.values():
                request_task.cancel()
        answer = self._translator.answer()
        if self._translator.has_model_reply:
            self._usage.warn_if_nothing_reported()
        return answer

    def spent(self, spend: Spend) -> None:
        if spend.cost is None:
            self._usage.warn_cost_unreadable(COST_FIELD)
        self._usage.report(spend)

    def warn(self, text: str) -> None:
        self._listener.notice(text, "warning")

    def handle(self, message: Json) -> None:
        self._listener.alive()
        self._translator.handle(message)
        self._track_reply(message)
        match message:
            case {"type": "control_request", "request_id": id, "request": request}:
                self._pending_requests[id] = self._services.spawn(self._answer_request(id, request))
            case {"type": "control_cancel_request", "request_id": id} if (
                id in self._pending_requests
            ):
                self._pending_requests.pop(id).cancel()
            case {"type": "system", "subtype": "task_started", "task_id": id, "prompt": task}:
                self._callbacks.subagent_tasks[id] = task
            case {"type": "user", "goal_not_met": True}:
                self._listener.round_ended()
                self._services.spawn(self._cli.refresh_usage())
            case {"type": "system", "subtype": "compact_boundary"}:
                self._services.spawn(self._cli.refresh_usage())
            case {"type": "system", "subtype": "session_state_changed", "state": "running"}:
                if self.status.is_stopping:  # Something woke the agent between turns.
                    self._cli.interrupt()

    def _track_reply(self, message: Json) -> None:
        """Report the usage of each of the main agent's replies when it ends, however it ends."""
        if message.get("parent_tool_use_id"):
            return
        match message:
            case {"event": {"type": "message_start", "message": {"id": id}}}:
                self._streaming_reply_id = id
                self._callbacks.reply_reported.clear()
            case {"event": {"type": "message_stop"}} | {"subtype": "api_retry"}:
                self._end_reply()
            case {"type": "assistant", "message": {"id": id}} if id != self._streaming_reply_id:
                self._end_reply()

    def _end_reply(self) -> None:
        self._streaming_reply_id = None
        self._callbacks.reply_reported.clear()
        self._services.spawn(self._report_reply())

    async def _report_reply(self) -> None:
        await self._cli.refresh_usage()
        if self._streaming_reply_id is None:
            self._callbacks.reply_reported.set()

    async def _answer_request(self, id: str, request: Json) -> None:
        response: Json | None = stopped_response(request)
        try:
            if not self.status.is_stopping:
                answer = await self._callbacks.answer(request)
                response = response if self.status.is_stopping else answer
        finally:
            # Reply even after a bug here: no reply would hang the CLI, and an error runs the tool.
            if self._pending_requests.pop(id, None):
                self._cli.reply(id, response)

    async def _wait_for_next_round(self) -> None:
        while self._cli.is_idle:
            # Check the budget regularly, so that a deadline stops the loop before its next round.
            self._listener.round_ended()
            await self._cli.waiter.until_or_timeout(
                lambda: not self._cli.is_idle, _BUDGET_CHECK_SECONDS
            )

    async def _stop(self) -> None:
        self.status.end()
        self._cli.interrupt()
        with suppress_and_log(logger, "waiting for the interrupt", Exception):
            await self._wait_until_idle()
        await self._cli.refresh_usage()

    async def _wait_until_idle(self) -> None:
        try:
            await self._cli.wait_until(lambda: self._cli.is_idle)
        except Exception as error:
            # A failed result says more than the exit that follows it.
            if self._translator.failure is not None:
                raise self._translator.failure from error
            raise

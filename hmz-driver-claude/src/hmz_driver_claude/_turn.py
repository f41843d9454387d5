"""One turn on one process, from its prompt until the CLI is idle."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from hmz.plugins import Answer, Json, Services, Spend, TurnListener
from hmz_driver_claude._callbacks import Callbacks, refusal
from hmz_driver_claude._cli import Cli
from hmz_driver_claude._narrator import Narrator
from hmz_driver_claude._schemas import OutputSchema

_TICK_SECONDS = 1


class Turn:
    """The process's reader until the next turn. Make it in the task that runs the turn."""

    def __init__(
        self, cli: Cli, listener: TurnListener, schema: OutputSchema | None, services: Services
    ) -> None:
        self._cli = cli
        self._listener = listener
        self._services = services
        self._narrator = Narrator(listener, schema)
        self._callbacks = Callbacks(cli, listener, self.is_over)
        self._task = asyncio.current_task()
        self._ended = False
        self._changed = asyncio.Event()
        self._answering: dict[str, asyncio.Task[None]] = {}
        self._streaming: str | None = None
        cli.reader = self

    def is_over(self) -> bool:
        # A spent budget cancels the task from inside `spent`, and the gates must know at once.
        return self._ended or bool(self._task and self._task.cancelling())

    async def answer(self, *, looping: bool) -> Answer:
        """Wait for the end of what has been said. If cancelled, the CLI is stopped first."""
        try:
            await self._until(lambda: self._cli.idle)
            while looping and self._callbacks.has_jobs and self._narrator.failure is None:
                await self._wait_for_firing()
                await self._until(lambda: self._cli.idle)
        except asyncio.CancelledError:
            await self._stop()
            raise
        finally:
            self._ended = True
            for answering in self._answering.values():
                answering.cancel()
        return self._narrator.answer()

    def spent(self, spend: Spend) -> None:
        self._listener.spent(spend)

    def wake(self) -> None:
        self._changed.set()

    def read(self, frame: Json) -> None:
        self._listener.alive()
        self._narrator.read(frame)
        self._follow_reply(frame)
        match frame:
            case {"type": "control_request", "request_id": id, "request": request}:
                self._answering[id] = self._services.spawn(self._answer(id, request))
            case {"type": "control_cancel_request", "request_id": id} if id in self._answering:
                self._answering.pop(id).cancel()
            case {"type": "system", "subtype": "task_started", "task_id": id, "prompt": task}:
                self._callbacks.tasks[id] = task
            case {"type": "user", "goal_not_met": True}:
                self._listener.round_ended()
                self._services.spawn(self._cli.report_usage())
            case {"type": "system", "subtype": "compact_boundary"}:
                self._services.spawn(self._cli.report_usage())
            case {"type": "system", "subtype": "session_state_changed", "state": "running"}:
                if self._ended:  # Something woke the agent, with no turn to answer for it.
                    self._cli.interrupt()
        self.wake()

    def _follow_reply(self, frame: Json) -> None:
        """Have each reply of the main agent billed when it ends, however it ends."""
        if frame.get("parent_tool_use_id"):
            return
        match frame:
            case {"event": {"type": "message_start", "message": {"id": id}}}:
                self._streaming = id
                self._callbacks.reply_billed.clear()
            case {"event": {"type": "message_stop"}} | {"subtype": "api_retry"}:
                self._end_reply()
            case {"type": "assistant", "message": {"id": id}} if id != self._streaming:
                self._end_reply()

    def _end_reply(self) -> None:
        self._streaming = None
        self._callbacks.reply_billed.clear()
        self._services.spawn(self._bill_reply())

    async def _bill_reply(self) -> None:
        await self._cli.report_usage()
        if self._streaming is None:
            self._callbacks.reply_billed.set()

    async def _answer(self, id: str, request: Json) -> None:
        response: Json | None = refusal(request)
        try:
            if not self.is_over():
                answer = await self._callbacks.answer(request)
                response = response if self.is_over() else answer
        finally:
            # Even after a fault of ours: silence would hang the CLI, and an error runs the tool.
            if self._answering.pop(id, None):
                self._cli.reply(id, response)

    async def _wait_for_firing(self) -> None:
        while self._cli.idle:
            # At every tick, so that a deadline which passes in the wait does not cost a firing.
            self._listener.round_ended()
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._until(lambda: not self._cli.idle)

    async def _stop(self) -> None:
        self._ended = True
        self._cli.interrupt()
        with suppress(Exception):
            await self._until(lambda: self._cli.idle)
        await self._cli.report_usage()

    async def _until(self, reached: Callable[[], bool]) -> None:
        while not reached():
            if self._cli.lines.failure is not None and self._narrator.failure is not None:
                raise self._narrator.failure
            await self._cli.check()
            self._changed.clear()
            await self._changed.wait()

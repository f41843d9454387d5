"""One `agent.run`: its prompts, the hooks around them, steering, and aborting it."""

import asyncio
import logging
import time
from typing import Any, Literal

from pydantic import BaseModel

from hmz._utils.tasks import run_shielded
from hmz._utils.text import well_formed
from hmz.engine._agent_grant import AgentGrant
from hmz.engine._engine import Engine
from hmz.engine._ledger import Ledger
from hmz.engine._listener import Listener
from hmz.engine._prompts import apply_prompt_hooks, build_prompt, slash_command
from hmz.engine._recovery import Recovery
from hmz.engine._schemas import read_answer, repair_prompt
from hmz.engine._scope import CallScope
from hmz.engine._sessions import SessionState
from hmz.engine._tool_runner import ToolRunner
from hmz.engine._turn_events import TurnEventEmitter
from hmz.flows import (
    EnvConnectionError,
    FlowCancelled,
    HarnessError,
    HarnessKilled,
    HookKind,
    OutputSchemaError,
    SessionError,
    SessionLost,
    UnsupportedOperation,
)
from hmz.plugins import Answer, Conversation, Image, Workspace

logger = logging.getLogger("hmz.engine")


class Turn:
    """Sends a prompt, and any follow-up prompts, until there is a final answer.

    The work runs in a task of its own, which is cancelled once however often the flow is. So a
    driver can always interrupt its CLI and report what was spent.
    """

    _events: TurnEventEmitter

    def __init__(
        self,
        engine: Engine,
        scope: CallScope,
        grant: AgentGrant,
        session: SessionState,
        *,
        workspace: Workspace,
        ledger: Ledger,
        schema: type[BaseModel] | None,
        images: tuple[Image, ...] = (),
    ) -> None:
        self._engine = engine
        self._scope = scope
        self._grant = grant
        self._session = session
        self._workspace = workspace
        self._ledger = ledger
        self._schema = schema
        self._unsent_images = images
        self._tool_runner: ToolRunner | None = None
        self._running_tools: set[asyncio.Task[Any]] = set()
        self._started_at = time.monotonic()
        self._task: asyncio.Task[Any] | None = None
        self._active_conversation: Conversation | None = None
        self._abort_reason: BaseException | None = None
        self._grace_timer: asyncio.TimerHandle | None = None
        self._grace_expired = False
        self._pending_steers: list[str] = []
        self._prompt_sent_or_ended = asyncio.Event()
        self._ended = asyncio.Event()

    @property
    def is_over(self) -> bool:
        return self._task is None or self._abort_reason is not None

    async def run(self, prompt: str) -> Any:
        """Take the turn, and return its final text or an instance of the schema."""
        if (command := slash_command(prompt, self._grant.role)) and self._unsent_images:
            raise UnsupportedOperation(f"/{command} takes no images: send them in a turn before it")
        self._begin(prompt)
        self._task = asyncio.create_task(self._converse(prompt))
        try:
            try:
                result = await self._result_of(self._task)
            finally:
                await self._wait_for_cancelled_tools()
        except BaseException as error:
            self._end(error)
            raise
        self._end(None)
        return result

    def abort(self, error: BaseException) -> None:
        """Interrupt the CLI, and make the turn raise `error`. Only the first call counts."""
        if not self.is_over:
            self._abort_reason = error
            self._interrupt()

    def warn(self, text: str) -> None:
        self._engine.reporter.warn(text)

    async def abort_and_wait(self, error: BaseException) -> None:
        self.abort(error)
        await self._ended.wait()

    async def steer(self, text: str, queued: bool) -> None:
        """Send `text` into this turn: through the driver if it can, else as the next prompt."""
        slash_command(text, self._grant.role)
        text = await apply_prompt_hooks(text, self._grant.hooks, self._session, starts_turn=False)
        await self._prompt_sent_or_ended.wait()
        # Otherwise a flow that kept steering would outlast any graceful budget.
        await self._scope.admit_turn(self._ledger)
        conversation = self._active_conversation
        if conversation is None or not await conversation.steer(well_formed(text), queued=queued):
            if self._task is None or self._task.done():
                raise SessionError("the turn ended before it could be steered")
            self._pending_steers.append(text)
            if not queued and self._active_conversation is not None:
                self._interrupt()
        self._events.prompted(text, "steer")

    def _begin(self, prompt: str) -> None:
        self._session.register()
        self._session.set_turn(self)
        self._ledger.add_turn(self)
        self._events = TurnEventEmitter(
            self._engine.reporter.emit,
            self._engine.ledger,
            call=self._scope.number,
            session=self._session.number,
            role=self._grant.role.name,
        )
        self._events.turn_started(prompt)

    async def _result_of(self, task: asyncio.Task[Any]) -> Any:
        try:
            try:
                # Awaiting the task itself would pass every cancellation on to it.
                await asyncio.wait([task])
            except asyncio.CancelledError:
                self.abort(FlowCancelled("the turn was cancelled"))
                await run_shielded(asyncio.wait([task]))
                raise
            if self._abort_reason is not None:
                raise self._abort_reason
            return task.result()
        finally:
            if task.done() and not task.cancelled():
                task.exception()  # Marks it as retrieved, or asyncio would log it.
            # Break the reference cycle through the traceback, which would keep the session open.
            del task

    async def _wait_for_cancelled_tools(self) -> None:
        """Let them clean up, so that a session which one of them used is free after this turn."""
        if self._running_tools:
            grace = self._engine.config.interrupt_grace
            await run_shielded(asyncio.wait(set(self._running_tools), timeout=grace))

    def _end(self, error: BaseException | None) -> None:
        self._task = self._abort_reason = None
        self._session.set_turn(None)
        self._cancel_grace_timer()
        seconds = time.monotonic() - self._started_at
        self._session.seconds += seconds
        self._events.turn_ended(self._session.spec, error, seconds)
        self._ledger.remove_turn(self)
        self._prompt_sent_or_ended.set()
        self._ended.set()

    def _interrupt(self) -> None:
        """Cancel the turn's task, and again if the driver has not returned after a grace period."""
        if self._grace_timer is None and self._task is not None:
            self._task.cancel()
            if self._tool_runner is not None:
                self._tool_runner.cancel()
            self._grace_timer = asyncio.get_running_loop().call_later(
                self._engine.config.interrupt_grace, self._on_grace_expired
            )

    def _on_grace_expired(self) -> None:
        if self._task is not None:
            self._grace_expired = True
            self._task.cancel()

    def _cancel_grace_timer(self) -> None:
        if self._grace_timer is not None:
            self._grace_timer.cancel()
            self._grace_timer = None

    async def _converse(self, prompt: str) -> Any:
        """Send the prompt, then whatever a stop hook, steering or the schema calls for."""
        text = await apply_prompt_hooks(prompt, self._grant.hooks, self._session, starts_turn=True)
        answer = await self._send(text)
        times_continued, has_repaired = 0, False
        while True:
            if reason := await self._stop_hook_reason(answer, times_continued):
                # Otherwise a hook that always blocks would outlast any graceful budget.
                if exceeded := self._ledger.exceeded():
                    raise exceeded
                times_continued += 1
                answer = await self._follow_up(reason, "stop_hook")
            elif self._pending_steers:
                answer = await self._send(self._pending_steers.pop(0))
            elif self._schema is None:
                return answer.text
            else:
                try:
                    return read_answer(answer, self._schema)
                except OutputSchemaError as error:
                    if has_repaired:
                        raise
                    has_repaired, text = True, repair_prompt(error)
                answer = await self._follow_up(text, "repair")

    async def _stop_hook_reason(self, answer: Answer, again: int) -> str:
        """Return the prompt that the stop hook wants sent next, or "" to let the turn end."""
        if self._pending_steers:
            return ""
        result = await self._grant.hooks.fire(
            HookKind.STOP, self._session.public_session, said=answer.text, again=again
        )
        return result.reason if result.block and result.reason.strip() else ""

    async def _follow_up(self, text: str, why: Literal["stop_hook", "repair"]) -> Answer:
        self._events.prompted(text, why)
        return await self._send(text)

    async def _send(self, text: str) -> Answer:
        """Get one prompt answered, through interruptions, retries and fallbacks."""
        session = self._session
        recovery = Recovery(
            self._grant,
            session,
            config=self._engine.config,
            health=self._engine.health,
            ledger=self._ledger,
            events=self._events,
            reporter=self._engine.reporter,
        )
        await recovery.back_off()
        while True:
            try:
                answer = await self._attempt(text)
            except (HarnessError, EnvConnectionError) as error:
                logger.debug("session %d: the attempt failed", session.number, exc_info=True)
                if isinstance(error, HarnessKilled | EnvConnectionError | SessionLost):
                    await session.close_conversation()
                if self._abort_reason is not None:
                    raise
                await recovery.wait_or_raise(error)
            else:
                if answer is not None:
                    recovery.succeeded()
                    self._unsent_images = ()
                    return answer
                # Send the prompt again if it was interrupted before the CLI had stored it.
                unsent = "" if session.has_history else f"{text}\n\n"
                self._unsent_images = self._unsent_images if unsent else ()
                text = unsent + self._pending_steers.pop(0)

    async def _attempt(self, text: str) -> Answer | None:
        """Send `text` once. Return the answer, or None if steering interrupted it."""
        session, listener = self._session, self._new_listener()
        session.listener = listener
        try:
            conversation = await session.open(self._grant, self._workspace)
            session.report_early_spend()
            meter = session.meter
            listener.is_metered = meter is not None
            driver = session.spec.driver
            if driver.reports == "nothing":
                self._engine.pricing.check_unpriced(self._ledger, session.spec)
            self._active_conversation = conversation
            self._prompt_sent_or_ended.set()
            prompt = build_prompt(text, self._grant.role, driver, self._schema, self._unsent_images)
            answer = await conversation.turn(prompt, listener)
            self._active_conversation = None
            session.has_history = True
            if self._grace_timer is not None:
                # The driver returned without awaiting again, so take its cancellation here.
                await asyncio.sleep(0)
                raise asyncio.CancelledError
            if meter is not None:
                meter.check_answer_is_whole()
            await listener.complete(answer)
            return answer
        except asyncio.CancelledError:
            if self._active_conversation is not None and self._active_conversation.id is not None:
                session.has_history = True
            if self._grace_expired:
                session.save_id()
                await session.close_conversation()
            if self._abort_reason is not None or not self._pending_steers or self._task is None:
                raise
            while self._task.uncancel():
                pass
            return None
        finally:
            self._active_conversation = None
            self._grace_expired = False
            if self._abort_reason is None:
                self._cancel_grace_timer()
            listener.close()
            session.save_id()

    def _new_listener(self) -> Listener:
        engine = self._engine
        self._tool_runner = ToolRunner(self._grant.hooks.owner, self._running_tools)
        return Listener(
            self,
            self._grant,
            self._session,
            tool_runner=self._tool_runner,
            ledger=self._ledger,
            events=self._events,
            pricing=engine.pricing,
            reporter=engine.reporter,
            person=engine.person,
            config=engine.config,
        )

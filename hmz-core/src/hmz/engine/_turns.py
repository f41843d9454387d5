"""One `agent.run`: its prompts, the hooks around them, and every way it can be cut short."""

from __future__ import annotations

import asyncio
import re
import time
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel

from hmz.engine import _schemas as schemas
from hmz.engine._listener import Listener
from hmz.engine._narrator import Narrator
from hmz.engine._recovery import Recovery
from hmz.flows import (
    CapabilityNotGranted,
    EnvConnectionError,
    FlowCancelled,
    GoalCommandAgentMixin,
    HarnessError,
    HarnessKilled,
    HookKind,
    LoopCommandAgentMixin,
    OutputSchemaError,
    SessionError,
)
from hmz.plugins import Answer, Conversation, Prompt, Workspace, run_shielded

if TYPE_CHECKING:
    from hmz.engine._agents import AgentGrant
    from hmz.engine._ledger import Ledger
    from hmz.engine._sessions import SessionState

_COMMAND = re.compile(r"/(goal|loop)\s")


class Turn:
    """The work runs in a task of its own, so a driver is cancelled once and can then wind down."""

    def __init__(
        self,
        grant: AgentGrant,
        session: SessionState,
        workspace: Workspace,
        ledger: Ledger,
        schema: type[BaseModel] | None,
    ) -> None:
        self.grant = grant
        self.session = session
        self.ledger = ledger
        self.engine = grant.call.engine
        self._workspace = workspace
        self._schema = schema
        self._narrator = Narrator(grant, session) if self.engine.is_followed else None
        self._listener = Listener(self, self._narrator)
        self._started = time.monotonic()
        self._task: asyncio.Task[Any] | None = None
        self._cut_by: BaseException | None = None
        self._giving_up: asyncio.TimerHandle | None = None
        self._gave_up = False
        self._steers: list[str] = []
        self._speaking: Conversation | None = None
        self._has_spoken = False
        self._waiters: list[asyncio.Future[None]] = []
        self._worked: asyncio.Future[None] = self.engine.loop.create_future()

    async def take(self, prompt: str) -> Any:
        self._command_of(prompt)
        self.session.announce()
        self.session.turn = self
        self.ledger.enter(self)
        if self._narrator:
            self._narrator.turn_started(prompt)
        self._task = self.engine.loop.create_task(self._work_and_tell(prompt))
        try:
            result = await self._outcome(self._task)
        except BaseException as error:
            self._leave(error)
            raise
        self._leave(None)
        return result

    def cut(self, error: BaseException) -> None:
        """Stop the CLI, and have the turn raise `error`. The first reason stands."""
        if self._cut_by is None and self._task is not None:
            self._cut_by = error
            self._interrupt()

    @property
    def is_over(self) -> bool:
        return self._task is None or self._cut_by is not None

    async def end(self, error: BaseException) -> None:
        self.cut(error)
        while self._task is not None:
            await self._next_stage()

    async def steer(self, text: str, queued: bool) -> None:
        self._command_of(text)
        text = await self._submitted(text)
        while self._task is not None and not self._has_spoken:
            await self._next_stage()
        # Or a supervisor that kept nudging would outlast any graceful budget.
        await self.grant.call.admit_turn(self.ledger)
        taken = self._speaking is not None and await self._speaking.steer(text, queued=queued)
        if not taken:
            if self._task is None or self._task.done():
                raise SessionError("the turn ended before it could be steered")
            self._steers.append(text)
            if not queued and self._speaking is not None:
                self._interrupt()
        if self._narrator:
            self._narrator.prompted(text, "steer")

    async def _outcome(self, task: asyncio.Task[Any]) -> Any:
        # Awaiting the task itself would pass every cancellation on to it.
        try:
            await self._worked
        except asyncio.CancelledError:
            self.cut(FlowCancelled("the turn was cancelled"))
            await run_shielded(asyncio.wait([task]))
            raise
        finally:
            if task.done() and not task.cancelled():
                task.exception()
        try:
            if self._cut_by is not None:
                raise self._cut_by
            return task.result()
        finally:
            # It holds its exception, whose traceback holds this frame.
            del task

    def _leave(self, error: BaseException | None) -> None:
        self._task = self._cut_by = self.session.turn = None
        self._calm_down()
        seconds = time.monotonic() - self._started
        self.session.seconds += seconds
        if self._narrator:
            self._narrator.turn_ended(error, seconds)
        # It refers back to this turn, and a long loop should not wait on the cycle collector.
        del self._listener
        self.ledger.leave(self)
        self._wake_waiters()

    async def _next_stage(self) -> None:
        """Wait until the CLI has been reached, or the turn has ended."""
        self._waiters.append(waiter := self.engine.loop.create_future())
        await waiter

    def _wake_waiters(self) -> None:
        while self._waiters:
            _settle(self._waiters.pop(0))

    def _interrupt(self) -> None:
        if self._giving_up is None and self._task is not None:
            # Cancelled before its first step, it could not tell that it has ended.
            self._task.add_done_callback(lambda _: _settle(self._worked))
            self._task.cancel()
            grace = self.engine.policy.interrupt_grace
            self._giving_up = self.engine.loop.call_later(grace, self._give_up)

    def _give_up(self) -> None:
        if self._task is not None:
            self._gave_up = True
            self._task.cancel()

    def _calm_down(self) -> None:
        if self._giving_up is not None:
            self._giving_up.cancel()
            self._giving_up = None

    async def _work_and_tell(self, prompt: str) -> Any:
        try:
            return await self._work(prompt)
        finally:
            # One pass of the event loop sooner than a done callback would.
            _settle(self._worked)

    async def _work(self, prompt: str) -> Any:
        answer = await self._exchange(await self._submitted(prompt, opening=True))
        again, repaired = 0, False
        while True:
            reason = await self._reason_to_go_on(answer, again)
            if reason:
                again += 1
                answer = await self._go_on(reason, "stop_hook")
            elif self._steers:
                answer = await self._exchange(self._steers.pop(0))
            elif self._schema is None:
                return answer.text
            else:
                try:
                    return schemas.read_answer(answer, self._schema)
                except OutputSchemaError as error:
                    if repaired:
                        raise
                    repaired = True
                    complaint = schemas.repair_prompt(error)
                answer = await self._go_on(complaint, "repair")

    async def _submitted(self, prompt: str, *, opening: bool = False) -> str:
        """`prompt` with what the hooks add to it."""
        hooks, session = self.grant.hooks, self.session
        if opening and session.opening_context is None:
            session.opening_context = ""
            if HookKind.SESSION_START in hooks:
                started = await hooks.fire(HookKind.SESSION_START, session.face)
                session.opening_context = started.context
        after = ""
        if HookKind.USER_PROMPT_SUBMIT in hooks:
            verdict = await hooks.fire(HookKind.USER_PROMPT_SUBMIT, session.face, prompt=prompt)
            if verdict.block:
                raise SessionError(verdict.reason or "a hook refused the prompt")
            after = verdict.context
        before = session.opening_context if opening and not session.has_history else ""
        # A command is only one at the very start.
        parts = (prompt, before, after) if _COMMAND.match(prompt) else (before, prompt, after)
        return "\n\n".join(filter(None, parts))

    async def _reason_to_go_on(self, answer: Answer, again: int) -> str:
        hooks = self.grant.hooks
        if self._steers or HookKind.STOP not in hooks:
            return ""
        verdict = await hooks.fire(HookKind.STOP, self.session.face, said=answer.text, again=again)
        return verdict.reason if verdict.block and verdict.reason.strip() else ""

    async def _go_on(self, text: str, why: Literal["stop_hook", "repair"]) -> Answer:
        # A hook that always blocks would otherwise outlast any graceful budget.
        if why == "stop_hook" and (error := self.ledger.spent()):
            raise error
        if self._narrator:
            self._narrator.prompted(text, why)
        return await self._exchange(text)

    async def _exchange(self, text: str) -> Answer:
        """One prompt and its answer, through interruptions, retries and fallbacks."""
        recovery: Recovery | None = None
        while True:
            try:
                answer = await self._attempt(text)
            except (HarnessError, EnvConnectionError) as error:
                if isinstance(error, HarnessKilled | EnvConnectionError):
                    await self.session.release()
                if self._cut_by is not None:
                    raise
                recovery = recovery or Recovery(self)
                await recovery.wait_or_raise(error)
            else:
                if answer is not None:
                    return answer
                # Interrupted before the CLI had it, the prompt would otherwise be lost.
                unheard = "" if self.session.has_history else f"{text}\n\n"
                text = unheard + self._steers.pop(0)

    async def _attempt(self, text: str) -> Answer | None:
        """What the CLI answers; None if it was interrupted to be steered."""
        session, listener = self.session, self._listener
        try:
            listener.attempt_started()
            conversation = await session.open(self.grant, self._workspace)
            if session.performer.driver.reports == "nothing":
                self.engine.check_measurable(self.ledger, session.performer, "")
            self._speaking, self._has_spoken = conversation, True
            self._wake_waiters()
            answer = await conversation.turn(self._prompt(text), listener)
            self._speaking = None
            session.has_history = True
            if self._giving_up is not None:
                # Take a cancellation that the driver had no await left to meet.
                await asyncio.sleep(0)
                raise asyncio.CancelledError
            await listener.answered(answer)
            return answer
        except asyncio.CancelledError:
            if self._speaking is not None and self._speaking.id is not None:
                session.has_history = True
            if self._gave_up:
                session.remember()
                await session.release()
            if self._cut_by is not None or not self._steers or self._task is None:
                raise
            while self._task.uncancel():
                pass
            return None
        finally:
            self._speaking, self._gave_up = None, False
            if self._cut_by is None:
                self._calm_down()
            listener.attempt_ended()
            session.remember()

    def _prompt(self, text: str) -> Prompt:
        command = self._command_of(text)
        if self._schema is None or self.session.performer.driver.structured_output:
            return Prompt(text, command, self._schema)
        return Prompt(f"{text}\n\n{schemas.request_for(self._schema)}", command)

    def _command_of(self, text: str) -> Literal["goal", "loop"] | None:
        match = _COMMAND.match(text)
        if match is None:
            return None
        mixin = GoalCommandAgentMixin if match[1] == "goal" else LoopCommandAgentMixin
        if mixin not in self.grant.declared.mixins:
            raise CapabilityNotGranted(
                f"{self.grant.role!r} was not granted /{match[1]}: "
                f"add {mixin.__name__} to the role's type"
            )
        return "goal" if match[1] == "goal" else "loop"


def _settle(signal: asyncio.Future[None]) -> None:
    if not signal.done():
        signal.set_result(None)

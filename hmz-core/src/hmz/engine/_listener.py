"""What a driver reports during a turn, made into charges, calls of hooks and a narration."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hmz.flows import HarnessKilled, HookKind, InputError
from hmz.plugins import Answer, Level, Question, Spend, events

if TYPE_CHECKING:
    from hmz.engine._narrator import Narrator
    from hmz.engine._turns import Turn

_NO_ONE_WAITS = (HookKind.NOTIFICATION, HookKind.SUBAGENT_START, HookKind.SUBAGENT_STOP)
_TURN_IS_OVER = "The turn was stopped."
_DROPPED = False


class Listener:
    """The `TurnListener` of one turn."""

    def __init__(self, turn: Turn, narrator: Narrator | None) -> None:
        self._turn = turn
        self._engine = turn.engine
        self._narrator = narrator
        self._session = turn.session
        self._role = turn.grant.role
        self._last_sign = 0.0
        self._last_said = ""
        self._hooks_running: dict[asyncio.Task[Any], HookKind] = {}

    # What the turn itself reports.

    def attempt_started(self) -> None:
        self.alive()
        self._engine.silence.add(self, self._engine.policy.silence)

    async def answered(self, answer: Answer) -> None:
        if answer.text != self._last_said:
            self.said(answer.text)
        self._last_said = ""
        if heard := [task for task, kind in self._hooks_running.items() if kind in _NO_ONE_WAITS]:
            await asyncio.wait(heard)

    def attempt_ended(self) -> None:
        self._engine.silence.discard(self)
        for task in self._hooks_running:
            task.cancel()

    def check_silence(self) -> float | None:
        allowed = self._engine.policy.silence
        quiet = 0 if self._hooks_running else time.monotonic() - self._last_sign
        if quiet < allowed:
            return allowed - quiet
        self._turn.cut(
            HarnessKilled(
                f"{self._session.performer.driver.name} was silent for {allowed:g}s: if its "
                "commands take that long, raise `silence` in "
                f"{self._engine.services.settings.file}"
            )
        )
        return None

    # What the driver reports.

    def alive(self) -> None:
        self._last_sign = time.monotonic()

    def saying(self, delta: str) -> None:
        self.alive()
        if self._narrator:
            self._narrator.saying(delta)

    def said(self, text: str) -> None:
        self.alive()
        self._last_said = text
        if text:
            self._session.note_history()
            if self._narrator:
                self._narrator.said(text)

    def tool_called(self, id: str, tool: str, input: Mapping[str, Any]) -> None:
        self.alive()
        self._session.note_history()
        if self._narrator:
            self._narrator.tool_called(id, tool, input)

    def tool_finished(self, id: str, output: str, *, failed: bool = False) -> None:
        self.alive()
        if self._narrator:
            self._narrator.tool_finished(id, output, failed)

    def spent(self, spend: Spend) -> None:
        self.alive()
        cost = self._engine.price(spend)
        self._session.cost += cost or 0
        self._session.output_tokens += spend.output_tokens
        self._turn.ledger.charge(cost or 0, spend.output_tokens)
        if self._narrator:
            self._narrator.spent(spend, cost)
        if cost is None:
            self._unpriced(spend.model)

    def round_ended(self) -> None:
        self.alive()
        if error := self._turn.ledger.spent():
            self._turn.cut(error)

    def notice(self, text: str, level: Level = "info") -> None:
        self.alive()
        self._engine.services.notify(f"{self._role}: {text}", level)

    def hears(self, kind: HookKind) -> bool:
        return kind in self._turn.grant.hooks or (kind is HookKind.ASK_USER and self._asks_person)

    async def before_tool(self, tool: str, input: Mapping[str, Any]) -> str | None:
        verdict = await self._fire(HookKind.PRE_TOOL_USE, tool=tool, input=input)
        return self._refusal(verdict and verdict.block, verdict)

    async def permission(self, tool: str, input: Mapping[str, Any]) -> str | None:
        verdict = await self._fire(HookKind.PERMISSION_REQUEST, tool=tool, input=input)
        return self._refusal(verdict and not verdict.allow, verdict)

    async def ask(self, question: str, options: Sequence[str] = ()) -> str | None:
        answer: str | None = None
        if HookKind.ASK_USER in self._turn.grant.hooks:
            result = await self._fire(HookKind.ASK_USER, question=question, options=tuple(options))
            answer = result.answer if result else None
        elif self._asks_person and (person := self._engine.person):
            asked = Question(prompt=question, role=self._role, options=tuple(options))
            reply = await self._wait_for(HookKind.ASK_USER, person.ask(asked))
            answer = str(reply) if reply else None
        if answer is not None:
            call = self._turn.grant.call.number
            self._engine.emit(
                events.Answered(call=call, role=self._role, prompt=question, answer=answer)
            )
        return answer

    async def notify(self, message: str) -> None:
        await self._fire(HookKind.NOTIFICATION, message=message)

    async def subagent_started(self, subagent: str, task: str) -> None:
        await self._fire(HookKind.SUBAGENT_START, subagent=subagent, task=task)

    async def subagent_stopped(self, subagent: str, said: str) -> None:
        await self._fire(HookKind.SUBAGENT_STOP, subagent=subagent, said=said)

    @property
    def _asks_person(self) -> bool:
        person = self._engine.person
        return self._turn.grant.declared.cls._asks_person and not (person is None or person.away)

    def _refusal(self, refused: object, verdict: Any) -> str | None:
        if self._turn.is_over or verdict is _DROPPED:
            return _TURN_IS_OVER
        return (verdict.reason or "The flow refused this.") if refused else None

    async def _fire(self, kind: HookKind, **told: object) -> Any:
        """The hook's result: None if none is hung, and `_DROPPED` if it never got to give one."""
        self.alive()
        hooks = self._turn.grant.hooks
        if kind not in hooks:
            return None
        return await self._wait_for(kind, hooks.fire(kind, self._session.face, **told))

    async def _wait_for(self, kind: HookKind, work: Coroutine[Any, Any, Any]) -> Any:
        if self._turn.is_over:
            work.close()
            return _DROPPED
        task = self._engine.loop.create_task(work)
        self._hooks_running[task] = kind
        task.add_done_callback(self._hook_ended)
        try:
            await asyncio.wait([task])
        finally:
            if kind not in _NO_ONE_WAITS:
                task.cancel()
        return _DROPPED if task.cancelled() or task.exception() else task.result()

    def _hook_ended(self, task: asyncio.Task[Any]) -> None:
        del self._hooks_running[task]
        self.alive()
        if not task.cancelled() and (error := task.exception()):
            self._turn.cut(error)

    def _unpriced(self, model: str) -> None:
        performer = self._session.performer
        try:
            self._engine.check_measurable(self._turn.ledger, performer, model)
        except InputError as error:
            self._turn.cut(error)
        else:
            self._engine.warn_once(
                f"{model or performer} has no known price, so its cost is not counted: "
                f"give one under [prices] in {self._engine.services.settings.file}"
            )

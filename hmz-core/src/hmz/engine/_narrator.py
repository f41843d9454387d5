"""One turn, told as events."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from hmz.engine._outcomes import describe, status_of
from hmz.plugins import Spend, events

if TYPE_CHECKING:
    from hmz.engine._agents import AgentGrant
    from hmz.engine._sessions import SessionState

_TOKEN_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


class Narrator:
    """Nothing depends on what it does, so a run that no one follows goes without."""

    def __init__(self, grant: AgentGrant, session: SessionState) -> None:
        self._engine = grant.call.engine
        self._emit = self._engine.emit
        self._session = session
        self._role = grant.role
        self._call = grant.call.number
        self._usage: dict[str, Any] = dict.fromkeys(("cost", *_TOKEN_COUNTS), 0)
        self._model = ""
        self._priced = True

    def turn_started(self, prompt: str) -> None:
        self._emit(
            events.TurnStarted(
                session=self._session.number, call=self._call, role=self._role, prompt=prompt
            )
        )

    def prompted(self, text: str, why: Literal["steer", "stop_hook", "repair"]) -> None:
        self._emit(
            events.Prompted(session=self._session.number, role=self._role, text=text, why=why)
        )

    def saying(self, delta: str) -> None:
        self._emit(events.Saying(session=self._session.number, role=self._role, delta=delta))

    def said(self, text: str) -> None:
        self._emit(events.Said(session=self._session.number, role=self._role, text=text))

    def tool_called(self, id: str, tool: str, input: Mapping[str, Any]) -> None:
        self._emit(
            events.ToolCalled(
                session=self._session.number, role=self._role, id=id, tool=tool, input=dict(input)
            )
        )

    def tool_finished(self, id: str, output: str, failed: bool) -> None:
        self._emit(
            events.ToolFinished(
                session=self._session.number, role=self._role, id=id, output=output, failed=failed
            )
        )

    def spent(self, spend: Spend, cost: float | None) -> None:
        counts = {name: getattr(spend, name) for name in _TOKEN_COUNTS}
        for name, amount in (*counts.items(), ("cost", cost or 0)):
            self._usage[name] += amount
        self._model = self._model or spend.model
        self._priced = self._priced and cost is not None
        self._emit(
            events.Spent(
                session=self._session.number,
                call=self._call,
                role=self._role,
                model=spend.model,
                cost=cost,
                total=self._engine.ledger.usage_json(),
                **counts,
            )
        )

    def turn_ended(self, error: BaseException | None, seconds: float) -> None:
        performer = self._session.performer
        self._emit(
            events.TurnEnded(
                session=self._session.number,
                role=self._role,
                status=status_of(error),
                error=describe(error),
                model=self._model or performer.model,
                usage={**self._usage, "cost": round(self._usage["cost"], 12), "duration": seconds},
                priced=self._priced and performer.driver.reports != "nothing",
            )
        )

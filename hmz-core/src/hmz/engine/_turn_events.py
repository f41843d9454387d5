"""The events of one turn."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from hmz.engine._agent_spec import AgentSpec
from hmz.engine._ledger import Ledger
from hmz.engine._outcomes import describe, status_of
from hmz.plugins import Spend, events

_TOKEN_COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


class TurnEventEmitter:
    """Emits a turn's events, and totals its usage for `TurnEnded`."""

    def __init__(
        self,
        emit: Callable[[events.Event], None],
        run_ledger: Ledger,
        *,
        call: int,
        session: int,
        role: str,
    ) -> None:
        self._emit = emit
        self._run_ledger = run_ledger
        self._call = call
        self._session = session
        self._role = role
        self._usage: dict[str, Any] = dict.fromkeys(("cost", *_TOKEN_COUNTS), 0)
        self._model = ""
        self._is_priced = True
        self.cut_short = ""

    def turn_started(self, prompt: str) -> None:
        self._emit_in_session(events.TurnStarted, call=self._call, prompt=prompt)

    def prompted(self, text: str, why: Literal["steer", "stop_hook", "repair"]) -> None:
        self._emit_in_session(events.Prompted, text=text, why=why)

    def saying(self, delta: str) -> None:
        self._emit_in_session(events.Saying, delta=delta)

    def said(self, text: str) -> None:
        self._emit_in_session(events.Said, text=text)

    def tool_called(self, id: str, tool: str, input: Mapping[str, Any]) -> None:
        self._emit_in_session(events.ToolCalled, id=id, tool=tool, input=dict(input))

    def tool_finished(self, id: str, output: str, failed: bool, refused: bool) -> None:
        self._emit_in_session(
            events.ToolFinished, id=id, output=output, failed=failed, refused=refused
        )

    def asked(self, question: str, answer: str | None) -> None:
        call, role = self._call, self._role
        if answer is None:
            self._emit(events.Unanswered(call=call, role=role, prompt=question))
        else:
            self._emit(events.Answered(call=call, role=role, prompt=question, answer=answer))

    def retrying(self, error: Exception, agent: AgentSpec, wait: float) -> None:
        self._emit_in_session(
            events.Retrying, error=str(describe(error)), agent=str(agent), wait=round(wait, 1)
        )

    def spent(self, spend: Spend, cost: float | None) -> None:
        counts = {name: getattr(spend, name) for name in _TOKEN_COUNTS}
        for name, amount in (*counts.items(), ("cost", cost or 0)):
            self._usage[name] += amount
        self._model = self._model or spend.model
        if cost is None:
            self._is_priced = self._run_ledger.is_priced = False
        self._emit_in_session(
            events.Spent,
            call=self._call,
            model=spend.model,
            cost=cost,
            total=self._run_ledger.usage_json(),
            **counts,
        )

    def turn_ended(self, agent: AgentSpec, error: BaseException | None, seconds: float) -> None:
        if agent.driver.reports == "nothing":
            self._is_priced = self._run_ledger.is_priced = False
        self._emit_in_session(
            events.TurnEnded,
            status=status_of(error),
            error=describe(error),
            model=self._model or agent.model,
            usage={**self._usage, "cost": round(self._usage["cost"], 12), "duration": seconds},
            priced=self._is_priced,
            cut_short=self.cut_short,
        )

    def _emit_in_session(self, event_type: Callable[..., events.Event], **fields: object) -> None:
        self._emit(event_type(session=self._session, role=self._role, **fields))

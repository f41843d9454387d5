"""The budget tree: a ledger for the run, each call under it, and a turn that has its own."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Mapping
from datetime import timedelta
from typing import Any, Protocol

from hmz.flows import (
    Budget,
    BudgetExceeded,
    CostExceeded,
    DurationExceeded,
    Graceful,
    OutputTokensExceeded,
    Usage,
)
from hmz.flows._budgets import LIMITS

# Dollars are added as integers: in floats, ten turns at 0.1 would leave a budget of 1 unspent.
_UNITS_PER_DOLLAR = 10**12
# A flow that is asking for turns, or asleep, this long after it was refused has swallowed the
# error. One that tidies up, or runs down a short list, is left alone.
_PATIENCE_SECONDS = 0.5


class TurnUnderWay(Protocol):
    def cut(self, error: BaseException) -> None: ...


def check_budget(budget: object) -> None:
    if budget is not None and not isinstance(budget, Budget):
        raise TypeError(f"a budget is a Budget, such as Budget(cost=1), not {budget!r}")


class Ledger:
    """What one node has spent. `stop` ends the node's owner, at a deadline or an overrun."""

    def __init__(
        self,
        owner: str,
        budget: Budget | None,
        parent: "Ledger | None" = None,
        *,
        before: Mapping[str, Any] | None = None,
        stop: Callable[[BudgetExceeded], None] | None = None,
    ) -> None:
        self.stop = stop
        self._owner = owner
        self._budget = budget
        self._limits = {
            name: limit for name in LIMITS if budget and (limit := budget.limit(name)) < math.inf
        }
        self._chain: tuple[Ledger, ...] = (*parent._chain, self) if parent else (self,)
        self._limited = tuple(node for node in self._chain if node._limits)
        self._units: int = round(before["cost"] * _UNITS_PER_DOLLAR) if before else 0
        self._output_tokens: int = before["output_tokens"] if before else 0
        self._started: float = time.monotonic() - (before["duration"] if before else 0)
        self._ended: float | None = None
        self._turns: set[TurnUnderWay] = set()
        self._first_refusal: float | None = None
        self._overdue = False
        self._alarm: asyncio.TimerHandle | None = None

    @classmethod
    def blank(cls) -> "Ledger":
        """For a run that has not begun: nothing spent, and no time passing."""
        ledger = cls("the run", None)
        ledger._ended = ledger._started
        return ledger

    def watch_deadline(self) -> None:
        if "duration" in self._limits:
            left = self._limits["duration"] - self._used("duration")
            self._alarm = asyncio.get_running_loop().call_later(left, self._deadline_passed)

    def close(self) -> None:
        self._ended = self._ended or time.monotonic()
        self.stop = None
        if self._alarm:
            self._alarm.cancel()

    @property
    def usage(self) -> Usage:
        return Usage(
            duration=timedelta(seconds=self._used("duration")),
            cost=self._used("cost"),
            output_tokens=self._output_tokens,
        )

    def usage_json(self) -> dict[str, Any]:
        """`usage` as events hold it."""
        return {
            "cost": self._used("cost"),
            "output_tokens": self._output_tokens,
            "duration": round(self._used("duration"), 6),
        }

    @property
    def budget(self) -> Budget:
        """For each limit, the most that this node's usage can reach, and how the tightest binds."""
        limits: dict[str, Any] = {}
        graceful = dict.fromkeys(LIMITS, True)
        for name in LIMITS:
            nodes = [node for node in self._limited if name in node._limits]
            if nodes:
                limits[name], graceful[name] = min(
                    (self._reach_under(node, name), node._is_graceful(name)) for node in nodes
                )
        modes = {graceful[name] for name in limits} or {True}
        manner = modes.pop() if len(modes) == 1 else Graceful(**graceful)
        return Budget(**(limits or {"cost": math.inf}), graceful=manner)

    @property
    def seconds_left(self) -> float:
        return self.budget.limit("duration") - self._used("duration")

    def binds(self, measured: Collection[str]) -> bool:
        """Whether spending would ever be stopped, as was asked, with only these things known."""
        limits = {name for node in self._limited for name in node._limits}
        return not limits or not limits.isdisjoint(measured)

    def spent(self) -> BudgetExceeded | None:
        """Why nothing more may start here, from the outermost node that is spent."""
        return next(filter(None, (node._excess() for node in self._limited)), None)

    def refuse(self) -> BudgetExceeded | None:
        """As `spent`, for a turn that is asked for: an owner that keeps asking is stopped."""
        for node in self._limited:
            if error := node._excess():
                now = time.monotonic()
                if node._first_refusal is None or node._turns:
                    node._first_refusal = now
                    asyncio.get_running_loop().call_later(
                        _PATIENCE_SECONDS, node._stop_if_asleep, asyncio.current_task(), type(error)
                    )
                elif now - node._first_refusal >= _PATIENCE_SECONDS and node.stop:
                    node.stop(node._error(type(error)))
                return error
        return None

    def enter(self, turn: TurnUnderWay) -> None:
        for node in self._limited:
            node._turns.add(turn)

    def leave(self, turn: TurnUnderWay) -> None:
        for node in self._limited:
            node._turns.discard(turn)
            node._first_refusal = None
            if node._overdue and not node._turns and node.stop:
                node.stop(node._error(DurationExceeded))

    def charge(self, cost: float, output_tokens: int) -> None:
        """Count spend here and above, and cut every turn under a hard limit that it reaches."""
        units = round(cost * _UNITS_PER_DOLLAR)
        for node in self._chain:
            node._units += units
            node._output_tokens += output_tokens
        for node in self._limited:
            node._cut_turns()

    def _cut_turns(self) -> None:
        if error := self._excess(hard_only=True):
            for turn in tuple(self._turns):
                turn.cut(self._error(type(error)))

    def _stop_if_asleep(
        self, refused: asyncio.Task[Any] | None, kind: type[BudgetExceeded]
    ) -> None:
        """A loop that waits before it asks again need not be waited for."""
        waiting: Any = refused and refused.get_coro()
        while inner := getattr(waiting, "cr_await", None):
            if (
                getattr(inner, "cr_code", None) is asyncio.sleep.__code__
                and self.stop
                and not self._turns
            ):
                self.stop(self._error(kind))
            waiting = inner

    def _deadline_passed(self) -> None:
        self._overdue = True
        self._cut_turns()
        if self.stop and not (self._turns and self._is_graceful("duration")):
            self.stop(self._error(DurationExceeded))

    def _used(self, name: str) -> float:
        if name == "duration":
            return (self._ended or time.monotonic()) - self._started
        return self._units / _UNITS_PER_DOLLAR if name == "cost" else self._output_tokens

    def _reach_under(self, node: "Ledger", name: str) -> float:
        elsewhere = (
            self._started - node._started
            if name == "duration"
            else node._used(name) - self._used(name)
        )
        return max(round(node._limits[name] - elsewhere, 12), 0)

    def _is_graceful(self, name: str) -> bool:
        return self._budget is None or self._budget.is_graceful(name)

    def _excess(self, *, hard_only: bool = False) -> BudgetExceeded | None:
        for name, limit in self._limits.items():
            # The loop's timer may fire a clock tick early.
            reached = self._used(name) >= limit or (name == "duration" and self._overdue)
            if reached and not (hard_only and self._is_graceful(name)):
                return self._error(_ERRORS[name])
        return None

    def _error(self, kind: type[BudgetExceeded]) -> BudgetExceeded:
        """A new exception each time, since each raise gives it a traceback."""
        if kind is CostExceeded:
            amounts = f"${self._used('cost'):.6g} of its ${self._limits['cost']:g}"
        elif kind is OutputTokensExceeded:
            amounts = (
                f"{self._output_tokens} of its {self._limits['output_tokens']:.0f} output tokens"
            )
        else:
            amounts = f"{self._used('duration'):.1f}s of its {self._limits['duration']:g}s"
        return kind(f"{self._owner} has spent {amounts}")


_ERRORS: dict[str, type[BudgetExceeded]] = {
    "duration": DurationExceeded,
    "cost": CostExceeded,
    "output_tokens": OutputTokensExceeded,
}

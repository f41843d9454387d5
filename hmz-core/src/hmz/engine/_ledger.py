"""The budget tree: one ledger for the run, each call, and each turn that has its own budget."""

import asyncio
import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Protocol

from hmz._utils.text import dollars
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
# Long enough for gathered turns, or a short loop, to collect their refusals and return.
_REPEAT_SECONDS = 0.5


class RunningTurn(Protocol):
    def abort(self, error: BaseException) -> None: ...
    def warn(self, text: str) -> None: ...


def check_budget(budget: object) -> None:
    if budget is not None and not isinstance(budget, Budget):
        raise TypeError(f"a budget is a Budget, such as Budget(cost=1), not {budget!r}")


def cost_units(cost: float) -> int:
    return round(cost * _UNITS_PER_DOLLAR)


@dataclass(eq=False)
class HardLimit:
    """A ledger's hard limit of cost or output tokens, as model requests see it.

    Amounts are in `cost_units` or in tokens.
    """

    ledger: "Ledger"
    name: str
    amount: int
    held: int = 0
    """What is reserved for requests in flight."""
    needed: int | None = None
    """What the first request that it refused needed. From then on it counts as spent."""

    @property
    def is_spent(self) -> bool:
        return self.needed is not None

    @property
    def left(self) -> int:
        ledger = self.ledger
        used = ledger._units if self.name == "cost" else ledger._output_tokens
        return self.amount - used - ledger._lost[self.name]

    @property
    def free(self) -> int:
        return self.left - self.held

    @property
    def turns(self) -> int:
        """How many turns are running under it."""
        return len(self.ledger._turns)

    @property
    def least_to_continue(self) -> float:
        """The limit, in dollars or tokens, that would admit the request that was refused."""
        least = self.amount - self.left + (self.needed or 0)
        return least / _UNITS_PER_DOLLAR if self.name == "cost" else least

    def mark_spent(self, *, needed: int) -> None:
        if self.needed is None:
            self.needed = needed

    def error(self) -> BudgetExceeded:
        return self.ledger._error(_ERRORS[self.name])

    def explain_refusal(self) -> str:
        """Return the words that follow "the run has spent X of its Y", if it refused a request."""
        if self.needed is None:
            return ""
        text = f", and the next model request could take {self._shown(self.needed)}"
        if lost := self.ledger._lost[self.name]:
            text += f" ({self._shown(lost)} more is set aside for replies that were lost)"
        return text

    def _shown(self, amount: int) -> str:
        return dollars(amount / _UNITS_PER_DOLLAR) if self.name == "cost" else str(amount)


class Ledger:
    """The usage and limits of one node in the budget tree.

    Args:
        owner: The node's name in error messages.
        budget: Its own limits. Those of its ancestors apply too.
        parent: The node above it, which is also charged for all that it spends.
        before: Its usage before the run was resumed.
    """

    def __init__(
        self,
        owner: str,
        budget: Budget | None,
        parent: "Ledger | None" = None,
        *,
        before: Mapping[str, Any] | None = None,
    ) -> None:
        self.on_overrun: Callable[[BudgetExceeded], None] | None = None
        """Stops the owner, at its deadline or when it keeps asking for turns."""
        self._hard_cost = math.inf
        """The cost at which its own cost limit stops being graceful."""
        self._owner = owner
        self._budget = budget
        self._limits = {
            name: limit for name in LIMITS if budget and (limit := budget.limit(name)) < math.inf
        }
        self._chain: tuple[Ledger, ...] = (*parent._chain, self) if parent else (self,)
        self._limited = tuple(node for node in self._chain if node._limits)
        self._units: int = cost_units(before["cost"]) if before else 0
        self._output_tokens: int = before["output_tokens"] if before else 0
        self._started_at: float = time.monotonic() - (before["duration"] if before else 0)
        self.is_priced = True
        """For the run's ledger: whether all its usage had a price."""
        self._ended_at: float | None = None
        self._turns: set[RunningTurn] = set()
        self._first_refusal_at: float | None = None
        self._is_overdue = self._has_warned = False
        self._deadline_timer: asyncio.TimerHandle | None = None
        self._lost: Counter[str] = Counter()
        """What may have been served, beyond what was charged, in replies whose end was not seen."""
        self._hard: dict[str, HardLimit] = {}
        for name in ("cost", "output_tokens"):
            if name in self._limits and not self._is_graceful(name):
                self._add_hard_limit(name, self._limits[name])

    @classmethod
    def blank(cls) -> "Ledger":
        """Return a ledger with no usage and a stopped clock, for a run that has not started."""
        ledger = cls("the run", None)
        ledger._ended_at = ledger._started_at
        return ledger

    def start_deadline_timer(self) -> None:
        if "duration" in self._limits:
            left = self._limits["duration"] - self._used("duration")
            self._deadline_timer = asyncio.get_running_loop().call_later(left, self._on_deadline)

    def close(self) -> None:
        self._ended_at = self._ended_at or time.monotonic()
        self.on_overrun = None
        if self._deadline_timer:
            self._deadline_timer.cancel()

    @property
    def usage(self) -> Usage:
        return Usage(
            duration=timedelta(seconds=self._used("duration")),
            cost=self._used("cost"),
            output_tokens=self._output_tokens,
        )

    def usage_json(self) -> dict[str, Any]:
        """Return `usage` in the form that events use."""
        return {
            "cost": self._used("cost"),
            "output_tokens": self._output_tokens,
            "duration": round(self._used("duration"), 6),
        }

    @property
    def budget(self) -> Budget:
        """The most that this node's usage can reach, given its own limits and those above it."""
        limits: dict[str, Any] = {}
        graceful = dict.fromkeys(LIMITS, True)
        for name in LIMITS:
            nodes = [node for node in self._limited if name in node._limits]
            if nodes:
                limits[name], graceful[name] = min(
                    (self._limit_under(node, name), node._is_graceful(name)) for node in nodes
                )
        modes = {graceful[name] for name in limits} or {True}
        mode = modes.pop() if len(modes) == 1 else Graceful(**graceful)
        return Budget(**(limits or {"cost": math.inf}), graceful=mode)

    @property
    def seconds_left(self) -> float:
        return self.budget.limit("duration") - self._used("duration")

    @property
    def hard_limits(self) -> list[HardLimit]:
        """Those of cost and output tokens, here and above, outermost first."""
        return [limit for node in self._limited for limit in node._hard.values()]

    @property
    def refusing_limits(self) -> dict[str, float]:
        """For the run's ledger: the limits that have refused a request, as `RunEnded` has them."""
        spent = {
            "max_cost" if isinstance(limit.ledger, CostCeiling) else limit.name: limit
            for limit in self.hard_limits
            if limit.is_spent
        }
        return {name: limit.least_to_continue for name, limit in spent.items()}

    def is_enforceable_with(self, measured: Collection[str]) -> bool:
        """Return True if an agent with no price can be stopped by a `measured` quantity."""
        limits = {name for node in self._limited for name in node._limits}
        return not limits or (not limits.isdisjoint(measured) and not self.has_ceiling)

    @property
    def has_ceiling(self) -> bool:
        """Whether the run has a `max_cost`, for which no other limit can stand in."""
        return isinstance(self._chain[0], CostCeiling)

    def exceeded(self) -> BudgetExceeded | None:
        """Return the error of the outermost spent budget, or None if more work may start."""
        return next(filter(None, (node._own_excess() for node in self._limited)), None)

    def missed_deadline(self, *, by: float = 0, hard_only: bool = False) -> BudgetExceeded | None:
        """Return the error if this node's own deadline passed at least `by` seconds ago."""
        is_missed = self._used("duration") >= self._limits.get("duration", math.inf) + by
        if is_missed and not (hard_only and self._is_graceful("duration")):
            return self._error(DurationExceeded)
        return None

    def refuse_turn(self) -> BudgetExceeded | None:
        """Return the error for a turn that is requested now, or None if it may start.

        A flow that keeps asking for turns is stopped: that is, one that asks again
        `_REPEAT_SECONDS` or more after it was refused, with no turn running in between.
        """
        for node in self._limited:
            if error := node._own_excess():
                now = time.monotonic()
                if node._first_refusal_at is None or node._turns:
                    node._first_refusal_at = now
                elif now - node._first_refusal_at >= _REPEAT_SECONDS and node.on_overrun:
                    node.on_overrun(node._error(type(error)))
                return error
        return None

    def add_turn(self, turn: RunningTurn) -> None:
        for node in self._limited:
            node._turns.add(turn)

    def remove_turn(self, turn: RunningTurn) -> None:
        for node in self._limited:
            node._turns.discard(turn)
            node._first_refusal_at = None
            if node._is_overdue and not node._turns and node.on_overrun:
                node.on_overrun(node._error(DurationExceeded))

    def charge(self, cost: float, output_tokens: int) -> None:
        """Add usage here and above, and act on each limit that it reaches."""
        units = cost_units(cost)
        for node in self._chain:
            node._units += units
            node._output_tokens += output_tokens
        for node in self._limited:
            node._enforce_limits()

    def lose(self, amounts: Mapping[str, int]) -> None:
        """Take these amounts, by name, from the hard limits here and above, but not as usage."""
        for node in self._chain:
            node._lost.update(amounts)

    def add_ceiling(self, times: float) -> float | None:
        """Cut off turns at `times` a graceful cost limit, and return that cost, if there is one."""
        if "cost" not in self._limits or not self._is_graceful("cost"):
            return None
        self._hard_cost = times * self._limits["cost"]
        self._add_hard_limit("cost", self._hard_cost)
        self._enforce_limits()
        return self._hard_cost

    def restate(self, error: BaseException | None) -> None:
        """Update a budget error with the final usage, since an aborted turn reports it late."""
        if error is None or not str(error).startswith(f"{self._owner} has spent"):
            return
        for node, name in itertools.product(self._limited, ("cost", "output_tokens")):
            is_reached = node._used(name) >= node._limits.get(name, math.inf)
            if isinstance(error, _ERRORS[name]) and (is_reached or node._has_refused(name)):
                error.args = node._error(_ERRORS[name]).args
                return

    def _add_hard_limit(self, name: str, limit: float) -> None:
        amount = cost_units(limit) if name == "cost" else math.floor(limit)
        self._hard.setdefault(name, HardLimit(self, name, amount))

    def _has_refused(self, name: str) -> bool:
        return name in self._hard and self._hard[name].is_spent

    def _enforce_limits(self) -> None:
        """Abort the running turns at a hard limit, and warn of them at a graceful one."""
        if error := self._own_excess(hard_only=True):
            for turn in tuple(self._turns):
                turn.abort(self._error(type(error)))
        elif any(map(self._has_refused, self._hard)):
            # The replies in flight are paid for, and each turn ends at its next request.
            return
        elif self._turns and not self._has_warned and (error := self._own_excess()):
            self._has_warned = True
            until = (
                f", up to {dollars(self._hard_cost)}"
                if self._hard_cost < math.inf
                else ": --max-cost is a hard one"
            )
            next(iter(self._turns)).warn(
                f"{error}, but a graceful limit lets running turns finish{until}"
            )

    def _on_deadline(self) -> None:
        self._is_overdue = True
        self._enforce_limits()
        if self.on_overrun and not (self._turns and self._is_graceful("duration")):
            self.on_overrun(self._error(DurationExceeded))

    def _used(self, name: str) -> float:
        if name == "duration":
            return (self._ended_at or time.monotonic()) - self._started_at
        return self._units / _UNITS_PER_DOLLAR if name == "cost" else self._output_tokens

    def _limit_under(self, node: "Ledger", name: str) -> float:
        """Return `node`'s limit, less what has been used outside this ledger."""
        if node._has_refused(name):
            return min(self._used(name), node._limits[name])
        elsewhere = (
            self._started_at - node._started_at
            if name == "duration"
            else node._used(name) - self._used(name)
        )
        return max(round(node._limits[name] - elsewhere, 12), 0)

    def _is_graceful(self, name: str) -> bool:
        if name == "cost" and self._used("cost") >= self._hard_cost:
            return False
        return self._budget is None or self._budget.is_graceful(name)

    def _own_excess(self, *, hard_only: bool = False) -> BudgetExceeded | None:
        for name, limit in self._limits.items():
            # The loop's timer may fire a clock tick early.
            reached = self._used(name) >= limit or (name == "duration" and self._is_overdue)
            if reached and not (hard_only and self._is_graceful(name)):
                return self._error(_ERRORS[name])
            if self._has_refused(name) and not hard_only:
                return self._error(_ERRORS[name])
        return None

    def _error(self, kind: type[BudgetExceeded]) -> BudgetExceeded:
        """Build a new exception each time, since each raise adds to its traceback."""
        if kind is CostExceeded:
            amounts = f"{dollars(self._used('cost'))} of its {self._cost_limit_text}"
        elif kind is OutputTokensExceeded:
            amounts = (
                f"{self._output_tokens} of its {self._limits['output_tokens']:.0f} output tokens"
            )
        else:
            amounts = f"{self._used('duration'):.1f}s of its {self._limits['duration']:.9g}s"
        refusals = (
            one.explain_refusal() for one in self._hard.values() if _ERRORS[one.name] is kind
        )
        return kind(f"{self._owner} has spent {amounts}{''.join(refusals)}")

    @property
    def _cost_limit_text(self) -> str:
        return dollars(self._limits["cost"])


class CostCeiling(Ledger):
    """The hard limit of `--max-cost`. It is the parent of the run's own ledger."""

    def __init__(self, max_cost: float, *, before: Mapping[str, Any]) -> None:
        super().__init__("the run", Budget(cost=max_cost, graceful=False), before=before)

    @property
    def _cost_limit_text(self) -> str:
        return f"{super()._cost_limit_text} max cost"


_ERRORS: dict[str, type[BudgetExceeded]] = {
    "duration": DurationExceeded,
    "cost": CostExceeded,
    "output_tokens": OutputTokensExceeded,
}

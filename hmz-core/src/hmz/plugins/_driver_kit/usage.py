"""Turning what a CLI says about usage into `Spend` reports."""

from collections.abc import Callable
from operator import add
from typing import Any

from hmz.plugins._drivers import Spend, TurnListener

_TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_NOTHING = Spend(cost=0.0)
# Unrounded, a limit that is reached exactly could be missed by 1e-19.
_COST_DIGITS = 12


class RunningTotals:
    """Convert a CLI's running totals into the deltas that `TurnListener.spent` takes.

    Totals are kept for each `Spend.model`. Use one instance for each counter that the CLI keeps,
    such as one for a process or one for each subagent.
    """

    def __init__(self) -> None:
        self._reported: dict[str, Spend] = {}

    def advance(self, total: Spend) -> Spend | None:
        """Return what `total` adds to everything reported so far, or None if it adds nothing.

        A repeated or out-of-date total adds nothing. Once a model's tokens have been returned
        without a cost, all its later deltas have none: the engine has priced those tokens, and a
        later total in dollars would count them again.
        """
        before = self._reported.get(total.model, _NOTHING)
        tokens = _combine(lambda new, old: max(new - old, 0), total, before)
        cost = None
        if total.cost is not None and before.cost is not None:
            cost = round(max(total.cost - before.cost, 0.0), _COST_DIGITS)
        if not (cost or any(tokens.values())):
            return None
        delta = Spend(model=total.model, cost=cost, **tokens)
        self.add(delta)
        return delta

    def add(self, spend: Spend) -> None:
        """Count `spend` as reported, for a CLI that sends each request's usage and also totals."""
        before = self._reported.get(spend.model, _NOTHING)
        cost = None if spend.cost is None or before.cost is None else before.cost + spend.cost
        self._reported[spend.model] = Spend(cost=cost, **_combine(add, spend, before))

    def set_baseline(self, total: Spend) -> None:
        """Measure later totals from `total`, such as the one that a resumed session starts at."""
        self._reported[total.model] = total


class UsageReporter:
    """Pass one turn's spend to its listener, and warn the user about usage that is missing.

    Args:
        listener: The turn's listener.
        cli: The CLI's name, for the warnings.
    """

    def __init__(self, listener: TurnListener, cli: str) -> None:
        self._listener = listener
        self._cli = cli
        self._has_reported = False
        self._has_warned_of_cost = False

    def report(self, spend: Spend | None) -> None:
        """Report `spend`, unless it is None."""
        if spend is not None:
            self._has_reported |= any(getattr(spend, name) for name in (*_TOKEN_FIELDS, "cost"))
            self._listener.spent(spend)

    def warn_cost_unreadable(self, field: str) -> None:
        """Warn, once a turn, that the cost in `field` was unreadable and the tokens are priced."""
        if not self._has_warned_of_cost:
            self._has_warned_of_cost = True
            self._listener.notice(
                f"{self._cli} reported no readable cost in `{field}`, so hmz is estimating the "
                f"cost from token counts. Update hmz's {self._cli} driver to get exact costs",
                "warning",
            )

    def warn_if_nothing_reported(self) -> None:
        """Warn if the turn has reported no usage. Call it when the model has answered.

        This catches a usage event that was renamed, and is therefore skipped as unknown.
        """
        if not self._has_reported:
            self._listener.notice(
                f"{self._cli} reported no usage for this turn, so cost and token budgets do not "
                f"count it. Set budget.duration, or update hmz's {self._cli} driver",
                "warning",
            )


def _combine(operation: Callable[[int, int], int], a: Spend, b: Spend) -> dict[str, Any]:
    return {name: operation(getattr(a, name), getattr(b, name)) for name in _TOKEN_FIELDS}

"""Converting Claude Code's running totals into spend."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from hmz.plugins import RunningTotals, Spend
from hmz_driver_claude._messages import ModelUsage

_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "cost")
_COST_DIGITS = 12

_Sums = defaultdict[str, float]


class UsageTracker:
    """The totals of one process. They include subagents and the model that judges a goal.

    Between exact totals it also takes rounded-down ones, and the tokens of streamed replies. No
    source exceeds the truth, so each is reported only as far as it passes all the others. They are
    compared over all models, because they name a model differently.
    """

    def __init__(self) -> None:
        self.increases = 0
        """How many times the totals have risen."""
        self._exact_totals, self._rounded_totals = RunningTotals(), RunningTotals()
        self._exact: _Sums = defaultdict(int)
        self._rounded: _Sums = defaultdict(int)
        self._streamed: _Sums = defaultdict(int)
        self._reported: _Sums = defaultdict(int)

    def set_baseline(self, by_model: Mapping[str, ModelUsage]) -> None:
        """Count these totals as reported, by an earlier process."""
        self.advance(by_model)

    def advance(self, by_model: Mapping[str, ModelUsage]) -> list[Spend]:
        """Return each model's usage that exact totals add."""
        deltas = [
            _with_priceable_model(delta, usage.canonical_model)
            for model, usage in by_model.items()
            if (delta := self._exact_totals.advance(_as_spend(model, usage)))
        ]
        spends = self._unreported(deltas, self._exact)
        self._streamed = self._exact.copy()
        return spends

    def advance_rounded(self, totals: Iterable[Spend]) -> list[Spend]:
        """Return each model's usage that rounded-down totals add."""
        deltas = [delta for total in totals if (delta := self._rounded_totals.advance(total))]
        return self._unreported(deltas, self._rounded)

    def add_streamed(self, model: str, output_tokens: int) -> list[Spend]:
        """Return what one streamed reply adds. Its cost comes with the next totals."""
        reply = Spend(model=model, output_tokens=output_tokens, cost=0.0)
        return self._unreported([reply], self._streamed)

    def _unreported(self, deltas: Iterable[Spend], source: _Sums) -> list[Spend]:
        spends = []
        for delta in deltas:
            new: dict[str, Any] = {}
            for name in _FIELDS:
                if (amount := getattr(delta, name)) is not None:
                    source[name] += amount
                    new[name] = round(max(source[name] - self._reported[name], 0), _COST_DIGITS)
                    self._reported[name] += new[name]
            if any(new.values()):
                spends.append(replace(delta, **new))
        self.increases += bool(spends)
        return spends


def _as_spend(model: str, usage: ModelUsage) -> Spend:
    return Spend(model=model, **usage.model_dump(exclude={"canonical_model"}))


def _with_priceable_model(spend: Spend, canonical_model: str | None) -> Spend:
    """Drop decorations such as `[1m]` from the model's name if the engine must look up a price."""
    if spend.cost is None and canonical_model and canonical_model in spend.model:
        return replace(spend, model=canonical_model)
    return spend

"""Converting Claude Code's running totals into spend."""

from collections.abc import Mapping
from dataclasses import replace

from hmz.plugins import RunningTotals, Spend
from hmz_driver_claude._messages import ModelUsage


class UsageTracker:
    """The totals of one process. They include subagents and the model that judges a goal."""

    def __init__(self) -> None:
        self.increases = 0
        """How many times the totals have risen."""
        self._totals = RunningTotals()

    def set_baseline(self, by_model: Mapping[str, ModelUsage]) -> None:
        for model, usage in by_model.items():
            self._totals.set_baseline(_as_spend(model, usage))

    def advance(self, by_model: Mapping[str, ModelUsage]) -> list[Spend]:
        """Return each model's usage since the previous totals."""
        spends = []
        for model, usage in by_model.items():
            if spend := self._totals.advance(_as_spend(model, usage)):
                spends.append(_with_priceable_model(spend, usage.canonical_model))
        self.increases += bool(spends)
        return spends


def _as_spend(model: str, usage: ModelUsage) -> Spend:
    return Spend(model=model, **usage.model_dump(exclude={"canonical_model"}))


def _with_priceable_model(spend: Spend, canonical_model: str | None) -> Spend:
    """Drop decorations such as `[1m]` from the model's name if the engine must look up a price."""
    if spend.cost is None and canonical_model and canonical_model in spend.model:
        return replace(spend, model=canonical_model)
    return spend

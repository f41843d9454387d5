"""Converting Kimi's running totals into spend."""

from collections.abc import Mapping
from dataclasses import replace

from hmz.plugins import RunningTotals, Spend
from hmz_driver_kimi._config import Models
from hmz_driver_kimi._messages import StatusUpdate, TokenUsage


class UsageTracker:
    """One session's totals. Kimi keeps them for each agent, and through resumes and forks."""

    def __init__(self, models: Models) -> None:
        self._models = models
        self._by_agent: dict[str, RunningTotals] = {}

    def advance(self, update: StatusUpdate) -> list[Spend]:
        """Return what the agent has used since its previous update."""
        usage, totals = update.usage, self._by_agent.get(update.agent_id)
        counted = usage.by_model
        if totals is None:
            # Earlier processes reported the rest. `currentTurn` is never stored, so it is new.
            totals = RunningTotals()
            counted = {update.model: usage.current_turn} if usage.current_turn else {}
        deltas = [totals.advance(total) for total in _as_spends(counted)]

        # Updates arrive in order, so the next is measured from this one, even if a total fell.
        self._by_agent[update.agent_id] = baseline = RunningTotals()
        for total in _as_spends(usage.by_model):
            baseline.set_baseline(total)
        return [replace(one, model=self._models.name_of(one.model)) for one in deltas if one]


def _as_spends(by_alias: Mapping[str, TokenUsage]) -> list[Spend]:
    return [Spend(model=alias, **tokens.model_dump()) for alias, tokens in by_alias.items()]

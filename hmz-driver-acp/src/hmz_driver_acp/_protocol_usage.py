"""Converting the usage and cost that ACP itself defines into spend."""

from dataclasses import replace

from hmz.plugins import RunningTotals, Spend
from hmz_driver_acp._messages import PromptUsage, SessionCost


class ProtocolUsage:
    """Bills one process by the CLI's dollars if those come first, and otherwise by its tokens.

    Args:
        is_running_total: Whether a result's `usage` sums the process, and not just the turn.
    """

    def __init__(self, *, is_running_total: bool) -> None:
        self.cost = 0.0
        """The session's dollars that have been counted, in earlier processes too."""
        self._totals = RunningTotals() if is_running_total else None
        self._bills_dollars: bool | None = None

    def on_cost(self, cost: SessionCost, model: str) -> Spend | None:
        # A CLI reports zero for a model that it has no price for.
        if cost.currency != "USD" or not cost.amount:
            return None
        # A smaller total means that the CLI has started again from zero.
        added = cost.amount - self.cost if cost.amount >= self.cost else cost.amount
        self.cost = cost.amount
        if self._bills_dollars is False:
            return None
        self._bills_dollars = True
        return Spend(model=model, cost=round(added, 12)) if added else None

    def on_result(self, usage: PromptUsage, model: str) -> Spend | None:
        spend: Spend | None = _tokens(usage)
        if spend and self._totals:
            spend = self._totals.advance(spend)
        if spend is None or spend == Spend():
            return None
        self._bills_dollars = bool(self._bills_dollars)
        return replace(spend, model=model, cost=0.0 if self._bills_dollars else None)


def _tokens(usage: PromptUsage) -> Spend:
    """CLIs differ on whether input includes the cache, and output the thoughts. The total tells."""
    read, write, thought = usage.cache_read or 0, usage.cache_write or 0, usage.thought or 0
    cached = read + write
    beyond = (usage.total or 0) - usage.input - usage.output
    is_cache_separate = cached > usage.input or beyond in (cached, cached + thought)
    is_thought_separate = thought > usage.output or beyond in (thought, cached + thought)
    return Spend(
        input_tokens=usage.input - (0 if is_cache_separate else cached),
        output_tokens=usage.output + (thought if is_thought_separate else 0),
        cache_read_tokens=read,
        cache_write_tokens=write,
    )

"""Converting Qwen Code's token counts into spend."""

from hmz.plugins import RunningTotals, Spend
from hmz_driver_acp._messages import RequestUsage, SessionTotals, TokenTotals


class UsageTracker:
    """Reports each token of one process once.

    Qwen reports each of the agent's requests, but its own, such as compaction, only in the totals.
    """

    def __init__(self) -> None:
        self.model = ""
        self._totals = RunningTotals()

    def on_request(self, usage: RequestUsage) -> Spend:
        spend = self._as_spend([usage])
        self._totals.add(spend)
        return spend

    def on_totals(self, totals: SessionTotals) -> Spend | None:
        """Return the part of `totals` that has not been reported yet."""
        return self._totals.advance(self._as_spend([one.tokens for one in totals.models.values()]))

    def _as_spend(self, counts: list[RequestUsage | TokenTotals]) -> Spend:
        return Spend(
            model=self.model,
            input_tokens=sum(max(one.prompt - one.cached, 0) for one in counts),
            # Only some providers include reasoning in their output count. The total always does.
            output_tokens=sum(max(one.total - one.prompt, 0) for one in counts),
            cache_read_tokens=sum(one.cached for one in counts),
        )

"""Reporting each model response of one thread exactly once, and as early as possible."""

from hmz.plugins import Spend
from hmz_driver_codex._messages import TokenUsage, UsageUpdated


def billed_name(model: str, service_tier: str | None) -> str:
    """Return the name that `model` is priced under."""
    return model if service_tier in (None, "auto", "default") else f"{model} ({service_tier})"


class UsageTracker:
    """Removes duplicates from Codex's usage reports.

    Codex reports a response up to three times:

    1. to a hook, unless the user has turned hooks off;
    2. in an event, unless the thread was resumed or forked;
    3. with the running total, once the response's tools have finished.

    It also repeats the last total after a resume and after a failed request. Each report includes
    the response's own usage, so the total is only used to recognise repeats.
    """

    def __init__(self, model: str = "", service_tier: str | None = None, total: int = 0) -> None:
        self.model = model
        self.service_tier = service_tier
        self.total = total
        """All the tokens that the thread has used, including those inherited through a fork."""
        self._has_hook = False
        self._awaiting_total = 0
        """How many responses have been reported whose running total has yet to arrive."""
        self._last_from_total: tuple[str, Spend | None] | None = None

    def on_hook(self, turn: str, usage: TokenUsage | None) -> Spend | None:
        self._has_hook = True
        if usage is None:
            return None
        # After an interrupt Codex does not wait for the hook, so the total may have come first.
        reported, self._last_from_total = self._last_from_total, None
        return None if reported == (turn, self._as_spend(usage)) else self._before_total(usage)

    def on_event(self, usage: TokenUsage | None) -> Spend | None:
        return None if self._has_hook or usage is None else self._before_total(usage)

    def on_total(self, update: UsageUpdated, *, is_replay: bool) -> Spend | None:
        before, self.total = self.total, update.token_usage.total.total_tokens
        if is_replay or self.total == before:
            return None
        if self._awaiting_total:
            self._awaiting_total -= 1
            return None
        spend = self._as_spend(update.token_usage.last)
        self._last_from_total = update.turn_id, spend
        return spend

    def _before_total(self, usage: TokenUsage) -> Spend | None:
        self._awaiting_total += 1
        return self._as_spend(usage)

    def _as_spend(self, usage: TokenUsage) -> Spend | None:
        if not (usage.input_tokens or usage.output_tokens):
            return None
        read, written = usage.cached_input_tokens, usage.cache_write_input_tokens
        return Spend(
            model=billed_name(self.model, self.service_tier),
            input_tokens=max(usage.input_tokens - read - written, 0),
            output_tokens=usage.output_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
        )

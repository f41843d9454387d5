"""Formatting money, token counts and durations."""

from collections.abc import Callable, Mapping
from typing import Any

from hmz._utils.text import dollars as dollars


def cost_of(cost: float, *, priced: bool) -> str:
    """Format a cost of which not all may be `priced`, as `$1.50`, `≥ $1.50` or `unknown`."""
    if priced:
        return dollars(cost)
    return f"≥ {dollars(cost)}" if cost else "unknown"


def count(number: float) -> str:
    """Format a count briefly, as `950`, `1.2k` or `3.4M`."""
    if number >= 999_950:
        return f"{number / 1e6:.1f}M"
    return f"{number / 1e3:.1f}k" if number >= 1000 else f"{number:.0f}"


def span(seconds: float) -> str:
    """Format a duration, as `45s`, `2m05s` or `1h30m`."""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minute:02d}m"
    return f"{minute}m{second:02d}s" if minute else f"{second}s"


def spent_of(usage: Mapping[str, Any], budget: Mapping[str, Any], *, priced: bool = True) -> str:
    """Format usage against a budget, as `5s · $0.10 of $1.00 · 1.2k output tokens`.

    Args:
        usage: The `duration`, `cost` and `output_tokens` so far, as events carry them.
        budget: The limits, under the same keys. An amount with no limit is shown alone.
        priced: Whether all the usage had a price.
    """

    def limit(name: str, formatter: Callable[[float], str]) -> str:
        return f" of {formatter(budget[name])}" if name in budget else ""

    cost = cost_of(usage["cost"], priced=priced) + limit("cost", dollars)
    amounts = (
        span(usage["duration"]) + limit("duration", span),
        cost if priced or usage["cost"] else "cost unknown",
        f"{count(usage['output_tokens'])}{limit('output_tokens', count)} output tokens",
    )
    return " · ".join(amounts)

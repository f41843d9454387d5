"""Money, tokens and time, as they are shown."""

from collections.abc import Mapping
from typing import Any


def dollars(cost: float) -> str:
    return f"${cost:.4f}" if 0 < cost < 0.01 else f"${cost:.2f}"


def count(number: float) -> str:
    if number >= 999_950:
        return f"{number / 1e6:.1f}M"
    return f"{number / 1e3:.1f}k" if number >= 1000 else f"{number:.0f}"


def span(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minute:02d}m"
    return f"{minute}m{second:02d}s" if minute else f"{second}s"


def spent_of(usage: Mapping[str, Any], budget: Mapping[str, Any]) -> str:
    """Each amount of `usage`, against its limit where `budget` has one."""
    shown = (
        ("duration", span, ""),
        ("cost", dollars, ""),
        ("output_tokens", count, " output tokens"),
    )
    return " · ".join(
        show(usage[name]) + (f" of {show(budget[name])}" if name in budget else "") + unit
        for name, show, unit in shown
    )

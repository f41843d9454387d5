"""Reading the text of `get_session_cost`, which unlike `get_usage` makes no network request."""

import re
from decimal import Decimal

from hmz.plugins import Spend

_COUNT = r"(\d+(?:\.\d)?[kmb]?)"
_MODEL_LINE = re.compile(
    rf"^ *(\S.*?): +{_COUNT} input, {_COUNT} output, {_COUNT} cache read, {_COUNT} cache write"
    r".*\(\$(\d+\.\d+)\)",
    re.MULTILINE,
)
_NOTHING_SPENT = re.compile(r"[^$]*\$0\.0+\s")
_MULTIPLIERS = {"k": 10**3, "m": 10**6, "b": 10**9}


def read_cost_summary(text: str) -> list[Spend] | None:
    """Return the least that each model can have used, or None if `text` is unreadable.

    The figures are rounded, as in `claude-opus-5-6:  33.9k input, ... ($2.61)`.
    """
    totals = [
        Spend(
            model=model,
            input_tokens=_least_tokens(input),
            output_tokens=_least_tokens(output),
            cache_read_tokens=_least_tokens(cache_read),
            cache_write_tokens=_least_tokens(cache_write),
            cost=_least_dollars(cost),
        )
        for model, input, output, cache_read, cache_write, cost in _MODEL_LINE.findall(text)
    ]
    return totals if totals or _NOTHING_SPENT.match(text) else None


def _least_tokens(count: str) -> int:
    if count[-1] not in _MULTIPLIERS:
        return int(float(count))
    return int((Decimal(count[:-1]) - Decimal("0.05")) * _MULTIPLIERS[count[-1]])


def _least_dollars(cost: str) -> float:
    half_a_digit = Decimal("0.5").scaleb(-len(cost.partition(".")[2]))
    return max(float(Decimal(cost) - half_a_digit), 0.0)

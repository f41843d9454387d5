"""Parsing budgets as users type them, and converting them for the record."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

import durationpy
from pydantic import TypeAdapter

from hmz.flows import Budget, Graceful, InputError
from hmz.flows._budgets import LIMITS
from hmz.plugins import suggest

_KEYS = (*LIMITS, "graceful", *(f"graceful.{limit}" for limit in LIMITS))
_EXPECTED = {
    "cost": "US dollars, zero or more, such as 2.50",
    "output_tokens": "a whole number, zero or more",
    "duration": "a time such as 90s or 1h30m",
}
# Longer times count as unlimited, so that they cannot overflow a timedelta.
_MAX_SECONDS = 1e10


def read_seconds(value: object) -> float:
    """Parse a time such as `90`, `90s` or `1h30m` into seconds, or raise `ValueError`."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = durationpy.from_str(str(value).replace(" ", "")).total_seconds()
    if not seconds >= 0:
        raise ValueError(f"expected {_EXPECTED['duration']}")
    return seconds if seconds < _MAX_SECONDS else math.inf


def read_dollars(value: object) -> float:
    """Parse an amount such as `2.5`, `$2.50` or `inf`, or raise `ValueError`."""
    with suppress(ValueError):
        if (dollars := float(str(value).removeprefix("$"))) >= 0:
            return dollars
    raise ValueError(f"expected {_EXPECTED['cost']}")


def read_budget(
    given: Mapping[str, object], *, base: Budget | None = None, default: Budget | None = None
) -> Budget:
    """Build a budget from the keys and values of `-p budget.KEY=VALUE`.

    Args:
        given: The keys, without `budget.` in front.
        base: A budget whose limits apply where `given` has none.
        default: The budget to use when neither `given` nor `base` has a limit.

    Raises:
        InputError: A key or value is invalid, or the result would have no limit.
    """
    flat = dict(given)
    if isinstance(table := flat.get("graceful"), Mapping):
        del flat["graceful"]
        flat |= {f"graceful.{name}": value for name, value in table.items()}
    if unknown := [key for key in flat if key not in _KEYS]:
        raise InputError(f"budget.{unknown[0]} is not a budget key: {suggest(unknown[0], _KEYS)}")
    limits: dict[str, Any] = {
        name: _read_limit(name, flat[name]) for name in LIMITS if name in flat
    }
    if base is None and not limits:
        base = default
    if base is not None:
        limits = {name: getattr(base, name) for name in LIMITS} | limits
    if not limits:
        raise InputError(
            "a budget needs a limit: budget.cost, budget.duration or budget.output_tokens"
        )
    graceful = {name: base.is_graceful(name) if base else True for name in LIMITS}
    for name in LIMITS:
        for key in ("graceful", f"graceful.{name}"):
            if key in flat:
                graceful[name] = _read_bool(key, flat[key])
    modes = set(graceful.values())
    return Budget(**limits, graceful=modes.pop() if len(modes) == 1 else Graceful(**graceful))


def budget_json(budget: Budget) -> dict[str, Any]:
    limits = {name: limit for name in LIMITS if (limit := budget.limit(name)) < math.inf}
    return {**limits, "graceful": {name: budget.is_graceful(name) for name in LIMITS}}


def budget_from_json(recorded: Mapping[str, object]) -> Budget:
    return read_budget(recorded, default=Budget(cost=math.inf))


def _read_limit(name: str, value: object) -> float:
    try:
        amount = read_seconds(value) if name == "duration" else float(str(value).removeprefix("$"))
    except (ValueError, OverflowError):
        amount = math.nan
    is_count = name == "output_tokens" and amount < math.inf
    if not amount >= 0 or (is_count and not amount.is_integer()):
        raise InputError(f"budget.{name} must be {_EXPECTED[name]}, not {value!r}")
    return int(amount) if is_count else amount


def _read_bool(key: str, value: object) -> bool:
    try:
        return value if isinstance(value, bool) else TypeAdapter(bool).validate_python(value)
    except ValueError:
        raise InputError(f"budget.{key} must be true or false, not {value!r}") from None

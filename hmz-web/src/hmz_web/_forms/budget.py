"""The fields of a run's limits."""

import math
from collections.abc import Mapping

from hmz.flows import Budget
from hmz.plugins import events
from hmz.sdk import RunSummary
from hmz_web._forms.fields import Field

_LIMITS = {
    "cost": ("Cost, in US dollars", "Turns that are under way may finish."),
    "duration": ("Duration", "Such as 90s or 1h30m."),
    "output_tokens": ("Output tokens", ""),
}


def new_run_fields(default: Budget, max_cost: float | None) -> list[Field]:
    return _fields({name: default.limit(name) for name in _LIMITS}, max_cost)


def resume_fields(started: events.RunStarted, run: RunSummary) -> list[Field]:
    """Return the run's limits, with a larger one suggested for each that it has spent."""

    def used(name: str, limit: float) -> float:
        amount: float = run.usage[name.removeprefix("max_")]
        return max(limit, run.refusing_limits[name]) if name in run.refusing_limits else amount

    limits = {
        name: _above(used(name, started.budget[name]), started.budget[name])
        for name in _LIMITS
        if name in started.budget
    }
    max_cost = started.options.get("max_cost")
    if max_cost is not None:
        # A ceiling at or below the new limit would cut off the turns that it lets finish.
        growth = limits["cost"] / started.budget["cost"] if started.budget.get("cost") else 1
        max_cost = _above(used("max_cost", max_cost), max_cost * growth)
    elif "max_cost" in started.options:
        max_cost = math.inf  # How `--max-cost inf` is recorded.
    return _fields(limits, max_cost)


def read_limits(values: Mapping[str, str]) -> dict[str, str]:
    """Return each limit's text, by its name. One that was left empty is `inf`."""
    return {name: values.get(f"budget.{name}", "").strip() or "inf" for name in _LIMITS}


def _above(used: float, limit: float) -> float:
    """Return `limit`, doubled until it is more than `used`."""
    while limit <= used:
        limit = 2 * limit or 1
    return limit


def _fields(limits: Mapping[str, float], max_cost: float | None) -> list[Field]:
    fields = []
    for name, (label, help) in _LIMITS.items():
        limit = limits.get(name, math.inf)
        value = f"{limit:.10g}{'s' * (name == 'duration')}" if limit < math.inf else ""
        fields.append(
            Field(
                name=f"budget.{name}", label=label, value=value, placeholder="No limit", help=help
            )
        )
    ceiling = Field(
        name="max_cost",
        label="Ceiling, in US dollars",
        value="" if max_cost is None else f"{max_cost:.10g}",
        placeholder="Twice the cost limit" if max_cost is None else "Unchanged",
        help="Every turn is cut off here.",
    )
    return [fields[0], ceiling, *fields[1:]]

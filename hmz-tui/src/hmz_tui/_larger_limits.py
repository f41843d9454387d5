"""The form that asks for larger limits before a spent run is resumed."""

from collections.abc import Mapping
from typing import Any

from hmz.flows import Budget, FlowException
from hmz.plugins import events
from hmz.sdk import RunSummary, read_budget
from hmz.sdk.display import spent_of
from hmz_tui._fields import Field, FormError
from hmz_tui._setup import budget_fields, limits_as_text, read_limits
from hmz_tui._widgets.form import Form

_SPENT = "this much is spent already"


def larger_limits_form(
    run: RunSummary, started: events.RunStarted, default: Budget
) -> Form[dict[str, Any]] | None:
    """Return a form whose result is arguments for `Hmz.resume`, or None if the run needs none."""
    budget, max_cost = started.budget, started.options.get("max_cost")
    is_at_max_cost = max_cost is not None and (
        run.usage["cost"] >= max_cost or "max_cost" in run.refusing_limits
    )
    # A run that was stopped, or crashed, can have reached a limit too.
    is_budget_spent = any(
        used >= budget[name] for name, used in run.usage.items() if name in budget
    )
    asks_for_budget = is_budget_spent or (run.status == "spent" and not is_at_max_cost)

    def read(values: Mapping[str, str]) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        if asks_for_budget:
            limits = dict.fromkeys(limits_as_text(budget), "inf") | _larger_budget(run, values)
            arguments["params"] = [f"budget.{name}={text}" for name, text in limits.items()]
        if is_at_max_cost:
            arguments["max_cost"] = _larger_max_cost(run, values["max_cost"])
        return arguments

    fields = budget_fields(limits_as_text(budget), default) if asks_for_budget else []
    if is_at_max_cost:
        fields.append(
            Field(key="max_cost", label="max cost in $", section="Budget", value=f"{max_cost:g}")
        )
    about = f"has spent {spent_of(run.usage, started.limits, priced=run.priced)}"
    return Form(run.name, about, fields, {"Resume": read}) if fields else None


def _larger_budget(run: RunSummary, values: Mapping[str, str]) -> dict[str, str]:
    given = read_limits(values)
    budget = read_budget(given)
    if spent := [name for name in given if budget.limit(name) <= run.usage[name]]:
        raise FormError({f"budget.{name}": _SPENT for name in spent})
    return given


def _larger_max_cost(run: RunSummary, text: str) -> float:
    try:
        max_cost = read_budget({"cost": text}).limit("cost")
    except FlowException as error:
        raise FormError({"max_cost": str(error).removeprefix("budget.cost ")}) from None
    if max_cost <= run.usage["cost"]:
        raise FormError({"max_cost": _SPENT})
    return max_cost

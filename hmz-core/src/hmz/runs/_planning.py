"""Reading a real run's arguments, over those of the run that it resumes."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from hmz.engine import fit_params
from hmz.flows import Flow, InputError
from hmz.plugins import events, limits
from hmz.runs import _arguments as arguments
from hmz.runs._casting import cast, unusable_settings
from hmz.runs._launch import Launch, Plan
from hmz.runs._limits import budget_from_json, read_budget
from hmz.runs._record import Past
from hmz.runs._services import Installation, RunServices


def make_plan(
    launch: Launch,
    flow: Flow[Any],
    past: Past | None,
    installation: Installation,
    services: RunServices,
) -> Plan:
    before = past.started if past else None
    given, budget_keys = _given_params(launch.params)
    if before is not None:
        given = before.params | given
    agents = (before.agents if before else {}) | arguments.agents_by_role(flow, launch.agents)
    envs = launch.envs
    if not isinstance(envs, Mapping):
        envs = arguments.named("-e", "ROLE=KIND[@WHERE][/WORKDIR]", arguments.pairs(envs))
    base = launch.budget or (budget_from_json(before.budget) if before else None)
    default = installation.settings.default_budget
    is_model = isinstance(launch.params, BaseModel)
    plan = Plan(
        flow=flow,
        task=_checked_task(launch.task, before),
        params=fit_params(flow, launch.params, flow.title)
        if is_model
        else arguments.read_params(flow, given),
        budget=read_budget(budget_keys, base=base, default=default),
        performers=cast(flow, agents, installation),
        envs={**(before.envs if before else {}), **envs},
        given_params=given,
        spent_before=past.usage if past else None,
    )
    if base is None and all(key.startswith("graceful") for key in budget_keys):
        services.notify(
            f"no budget was given, so this run has the default of {default}: "
            "set one with -p budget.cost=USD"
        )
    for fault in unusable_settings(installation):
        services.notify(fault, "warning")
    return plan


def _given_params(
    params: BaseModel | Mapping[str, object] | Sequence[str],
) -> tuple[dict[str, Any], dict[str, object]]:
    if isinstance(params, BaseModel):
        return params.model_dump(by_alias=True, exclude_unset=True, round_trip=True), {}
    return (dict(params), {}) if isinstance(params, Mapping) else arguments.split_params(params)


def _checked_task(task: str | None, before: events.RunStarted | None) -> str:
    if before is not None:
        if task is not None and task.strip() != before.task.strip():
            raise InputError(
                f"run {before.run} was started with another task, {before.task[:80]!r}: "
                f"carry that on with `hmz resume {before.run}`, or leave out --resume"
            )
        return before.task
    if not isinstance(task, str) or not task.strip():
        raise InputError("the task is empty: say what the agents should do")
    try:
        size = len(task.encode())
    except UnicodeEncodeError as error:
        raise InputError(
            f"the task is not UTF-8 at character {error.start}: save it as UTF-8"
        ) from None
    if size > limits.TASK_BYTES:
        raise InputError(
            f"the task is over {limits.TASK_BYTES // limits.MIB} MiB: "
            "put it in a file, and name that file in the task"
        )
    return task

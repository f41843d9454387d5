"""Checking a request against its flow, with no machine involved."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hmz.config import (
    FlowSettings,
    agents_by_role,
    budget_from_json,
    budget_json,
    envs_by_role,
    flow_settings_over,
    read_budget,
    read_params,
    split_params,
)
from hmz.engine import AgentSpec, check_budget, validate_params
from hmz.flows import Budget, Flow, FlowException, FlowParams, InputError
from hmz.plugins import events, hints, limits, without_credentials
from hmz.records import to_jsonable
from hmz.runs._dependencies import RunDependencies
from hmz.runs._flow_defaults import describe_defaults, flow_defaults, left_out, misspelt_tables
from hmz.runs._installation import Installation
from hmz.runs._request import RunRequest


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Plan:
    """A request that has been parsed and checked."""

    flow: Flow[Any]
    task: str
    params: FlowParams
    raw_params: dict[str, Any]
    """The params as they were given, which is how the record keeps them."""
    budget: Budget
    agents: dict[str, AgentSpec]
    envs: dict[str, str]
    notices: list[events.Notice]

    def started_event(
        self,
        *,
        ref: str,
        origin: str,
        folder: Path,
        usage: dict[str, Any],
        options: dict[str, Any],
        resumed: bool,
    ) -> events.RunStarted:
        return events.RunStarted(
            flow=without_credentials(ref),
            name=self.flow.title,
            origin=origin,
            task=self.task,
            folder=str(folder),
            agents={role: str(agent) for role, agent in self.agents.items()},
            envs=self.envs,
            params=to_jsonable(self.raw_params),
            budget=budget_json(self.budget),
            usage=usage,
            resumed=resumed,
            options=options,
        )


def make_plan(
    request: RunRequest,
    flow: Flow[Any],
    previous: events.RunStarted | None,
    dependencies: RunDependencies,
    installation: Installation,
) -> Plan:
    """Check a request. Its arguments override those of the run that it resumes, or the settings'.

    Raises:
        InputError: An argument is malformed, or names something that does not exist.
        ParamsError: The params do not match the flow's.
        RequirementError: An agent role is unfilled, or its CLI cannot fill it.
    """
    check_budget(request.budget)
    if dependencies.records_arguments:
        _check_enabled_plugins(installation)
    raw_params, budget_keys = _split(request.params) if dependencies.records_arguments else ({}, {})
    given = FlowSettings.model_construct(
        agents=agents_by_role(flow, request.agents),
        envs=envs_by_role(request.envs),
        params=raw_params,
    )
    is_complete = isinstance(request.params, BaseModel) or not dependencies.records_arguments
    task, budget, notices = request.task or "", request.budget, []
    defaults, source = FlowSettings.model_construct(), ""
    if previous is not None:
        defaults = FlowSettings(agents=previous.agents, envs=previous.envs, params=previous.params)
        task = _same_task(request.task, previous)
        budget = budget or budget_from_json(previous.budget)
    elif dependencies.records_arguments:
        ref = request.ref or ""
        defaults = left_out(flow_defaults(installation, flow, ref), given)
        if is_complete:
            defaults.params.clear()
        source = describe_defaults(installation, flow, ref, defaults)
        notices += [events.Notice(text=source)] if source else []
        notices += misspelt_tables(installation, flow, ref)
    if previous is None and dependencies.requires_task:
        _check_task(task)
    settings = installation.settings
    limited_budget = read_budget(budget_keys, base=budget, default=settings.default_budget)
    sets_a_limit = any(not key.startswith("graceful") for key in budget_keys)
    if budget is None and not sets_a_limit and (settings.budget or not settings.has_max_cost):
        notices.append(
            events.Notice(
                text=f"no budget was given, so this run has the default of {limited_budget}: "
                "set one with -p budget.cost=USD"
            )
        )
    arguments = flow_settings_over(defaults, given)
    with _naming(source):
        return Plan(
            flow=flow,
            task=task,
            params=(
                validate_params(flow, request.params or {}, flow.title)
                if is_complete
                else read_params(flow, arguments.params)
            ),
            raw_params=arguments.params,
            budget=limited_budget,
            agents=dependencies.resolve_agents(flow, arguments.agents),
            envs=arguments.envs,
            notices=notices,
        )


@contextmanager
def _naming(source: str) -> Iterator[None]:
    """Add to an error which arguments came from the settings: it may be about one of them."""
    try:
        yield
    except FlowException as error:
        if source:
            error.args = (f"{error} ({source})",)
        raise


def _check_enabled_plugins(installation: Installation) -> None:
    plugins = installation.plugins
    working = [plugin.name for plugin in plugins.all if not plugin.problems]
    for name in installation.settings.enabled_plugins:
        if name not in working:
            raise InputError(
                plugins.explain_missing("plugin", name, working, hints.SWITCH_DISTRIBUTIONS)
            )


def _split(
    params: BaseModel | Mapping[str, object] | Sequence[str],
) -> tuple[dict[str, Any], dict[str, object]]:
    """Return the flow's own params, and the `budget.` keys that only `-p` lists can have."""
    if isinstance(params, BaseModel):
        return params.model_dump(by_alias=True, exclude_unset=True, round_trip=True), {}
    return (dict(params), {}) if isinstance(params, Mapping) else split_params(params)


def _same_task(task: str | None, previous: events.RunStarted) -> str:
    if task is not None and task.strip() != previous.task.strip():
        raise InputError(
            f"run {previous.run} was started with another task, {previous.task[:80]!r}: "
            f"continue it with `hmz resume {previous.run}`, or leave out --resume"
        )
    return previous.task


def _check_task(task: object) -> None:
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

"""The setup form of a flow: its fields, their validation, and the resulting `Setup`."""

import json
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from hmz.flows import Budget, Flow, FlowException
from hmz.plugins import AgentRole, EnvRole, suggest, without_credentials
from hmz.sdk import Hmz, read_budget
from hmz_tui._agent_clis import drivers
from hmz_tui._fields import WHOLE_FORM, Field, FormError, model_fields, read_model, without_defaults
from hmz_tui._project_state import Setup

_AGENT = re.compile(r"([^@/:]*)(?:@([^/:]*))?/?(.*)", re.DOTALL)
_LIMITS = {
    "cost": ("cost in $", "an amount"),
    "duration": ("duration", "a time such as 90s or 1h30m"),
    "output_tokens": ("output tokens", "a whole number"),
}


def setup_key(hmz: Hmz, ref: str) -> str:
    """Return the key of a flow's saved setup, the same for every ref to it. Imports nothing."""
    if "://" in ref:
        return without_credentials(ref)
    path = hmz.flows.path(ref)
    place = next((one.name for one in hmz.flows.places() if one.folder == path.parent), None)
    flow_suffix = "".join(ref.partition(":")[1:])
    return (f"@{place}/{path.stem}" if place else str(path)) + flow_suffix


class FlowRequirements:
    """Builds and validates one flow's setup. Field keys are `agent.ROLE`, `param.NAME`, etc."""

    def __init__(self, hmz: Hmz, ref: str) -> None:
        self.flow: Flow[Any] = hmz.flows.load(ref)
        self.key = setup_key(hmz, ref)
        self.is_in_project = "://" not in ref and hmz.flows.path(ref).is_relative_to(
            hmz.folder / ".hmz"
        )
        self.roles = [role for role in self.flow.agent_roles.values() if not role.is_person]
        self._hmz = hmz
        defaults = hmz.flows.defaults(self.flow, ref)
        params = {
            key: value if isinstance(value, str) else json.dumps(value, default=str)
            for key, value in defaults.params.items()
        }
        self._defaults = Setup(agents=defaults.agents, envs=defaults.envs, params=params)

    def adapt(self, saved: Setup, agent: str | None) -> Setup:
        """Return `saved` without what the flow no longer declares, with `agent` in unset roles."""
        agents = {}
        for role in self.roles:
            if role.name in saved.agents:
                agents[role.name] = saved.agents[role.name]
            elif agent and role.required:
                agents[role.name] = agent
        return Setup(
            agents=agents,
            envs={name: env for name, env in saved.envs.items() if name in self.flow.env_roles},
            params=self._own_params(saved.params),
            budget=saved.budget,
        )

    def problems(self, setup: Setup) -> dict[str, str]:
        """Return a message for each field that is missing or invalid, by key."""
        setup = self._with_defaults(setup)
        problems = budget_problems(setup.budget)
        for role in self.roles:
            problems |= self._agent_problems(role, setup)
        for env_role in self.flow.env_roles.values():
            problems |= self._env_problems(env_role, setup.envs.get(env_role.name))
        try:
            read_model(self.flow.expected_params, setup.params)
        except FormError as error:
            problems |= {key and f"param.{key}": text for key, text in error.problems.items()}
        return problems

    def fields(self, setup: Setup, only: Collection[str] | None = None) -> list[Field]:
        """Return all the form's fields, or just those needed to fix the keys in `only`."""
        setup = self._with_defaults(setup)
        params = model_fields(self.flow.expected_params, setup.params)
        groups = [
            *(list(self._agent_fields(role, setup)) for role in self.roles),
            *([replace(one, key=f"param.{one.key}", section="Params")] for one in params),
            *([_env_field(role, setup.envs)] for role in self.flow.env_roles.values()),
            budget_fields(setup.budget, self._hmz.settings.default_budget),
        ]
        if only is not None and WHOLE_FORM not in only:
            groups = [group for group in groups if any(one.key in only for one in group)] or groups
        return [field for group in groups for field in group]

    def read(self, before: Setup, values: Mapping[str, str]) -> Setup:
        """Return `before` updated with the form's values. Raises `FormError` if it is invalid."""
        agents = dict(before.agents)
        for name, cli in _with_prefix("agent", values).items():
            account, model = values.get(f"account.{name}"), values[f"model.{name}"]
            model_suffix = f"/{model}" if model and not model.startswith(":") else model
            agents[name] = cli and cli + (f"@{account}" if account else "") + model_suffix
        setup = Setup(
            agents=_non_empty(agents, self._defaults.agents),
            envs=_non_empty(before.envs | _with_prefix("env", values), self._defaults.envs),
            params=self._own_params(before.params | _with_prefix("param", values)),
            budget=_non_empty(before.budget | _with_prefix("budget", values)),
        )
        if problems := self.problems(setup):
            raise FormError(problems)
        return setup

    def _with_defaults(self, setup: Setup) -> Setup:
        """Add what the settings give. That is never saved, so that a change to them applies."""
        return Setup(**{name: table | getattr(setup, name) for name, table in self._defaults})

    def _own_params(self, texts: Mapping[str, str]) -> dict[str, str]:
        return without_defaults(self.flow.expected_params, texts, self._defaults.params)

    def _unsuitable_reasons(self, role: AgentRole, setup: Setup) -> dict[str, str | None]:
        """Return, for each CLI, why it cannot fill `role`, or None if it can."""
        unmet_by_cli = self._hmz.flows.candidates(self.flow, role)
        may_be_remote = any(not env.is_local for env in self.flow.env_roles.values())
        may_be_remote |= any(map(self._hmz.plugins.isolates, setup.envs.values()))
        reasons: dict[str, str | None] = {}
        for driver in drivers(self._hmz):
            if unmet := unmet_by_cli[driver.name]:
                needs = unmet.partition(f"{role.name!r} ")[2].partition(", ")[0]
                reasons[driver.name] = f"the role {needs}"
            elif driver.program and not may_be_remote and not shutil.which(driver.program):
                reasons[driver.name] = "not on PATH"
            else:
                reasons[driver.name] = None
        return reasons

    def _agent_problems(self, role: AgentRole, setup: Setup) -> dict[str, str]:
        agent = setup.agents.get(role.name) or (self._hmz.settings.agent if role.required else None)
        if agent is None:
            return {f"agent.{role.name}": "this role needs an agent"} if role.required else {}
        try:
            cli = self._hmz.agent(agent).driver.name
        except FlowException as error:
            return {f"model.{role.name}": str(error)}
        reason = self._unsuitable_reasons(role, setup)[cli]
        return {f"agent.{role.name}": f"{cli} cannot fill it: {reason}"} if reason else {}

    def _env_problems(self, role: EnvRole, env: str | None) -> dict[str, str]:
        key, kinds = f"env.{role.name}", self._hmz.plugins.env_kinds
        if env is None:
            is_needed = role.required and not role.is_local
            return {key: "this role needs an environment"} if is_needed else {}
        kind = re.split("[@/]", env)[0]
        return {} if kind in kinds else {key: f"there is no kind {kind!r}: {suggest(kind, kinds)}"}

    def _agent_fields(self, role: AgentRole, setup: Setup) -> Iterator[Field]:
        settings, reasons = self._hmz.settings, self._unsuitable_reasons(role, setup)
        agent = setup.agents.get(role.name)
        parts = _AGENT.fullmatch(agent or (role.required and settings.agent) or "")
        cli, account, model = parts.groups("") if parts else ("", "", "")
        choices = {name: name for name, reason in reasons.items() if reason is None}
        real_clis = [name for name in choices if self._hmz.plugins.drivers[name].program]
        if cli not in choices:
            cli, account, model = real_clis[0] if real_clis and role.required else "", "", ""
        if not role.required or not cli:
            choices = {"": "none"} | choices
        clis_by_reason: dict[str, list[str]] = {}
        for name, reason in reasons.items():
            if reason:
                clis_by_reason.setdefault(reason, []).append(name)
        yield Field(
            key=f"agent.{role.name}",
            label=role.name,
            section="Agents",
            value=cli,
            choices=choices,
            help="\n".join(f"✗ {', '.join(names)}: {why}" for why, names in clis_by_reason.items()),
        )
        yield Field(
            key=f"model.{role.name}",
            label="  model",
            section="Agents",
            value=model,
            placeholder="the CLI's default, or MODEL[:EFFORT]",
        )
        if settings.accounts:
            yield Field(
                key=f"account.{role.name}",
                label="  account",
                section="Agents",
                value=account,
                choices={"": "default"} | {name: name for name in settings.accounts},
            )


def budget_fields(given: Mapping[str, str], default: Budget) -> list[Field]:
    """Return the budget's fields, filled in from `given`, or from `default` if that is empty."""
    given = given or limits_as_text({name: default.limit(name) for name in _LIMITS})
    return [
        Field(
            key=f"budget.{name}",
            label=label,
            section="Budget",
            value=given.get(name, ""),
            placeholder=f"no limit, or {example}",
        )
        for name, (label, example) in _LIMITS.items()
    ]


def limits_as_text(limits: Mapping[str, Any]) -> dict[str, str]:
    return {
        name: f"{limits[name]:.15g}{'s' if name == 'duration' else ''}"
        for name in _LIMITS
        if limits.get(name, float("inf")) < float("inf")
    }


def budget_problems(given: Mapping[str, str]) -> dict[str, str]:
    problems = {}
    for name, text in given.items():
        try:
            read_budget({name: text})
        except FlowException as error:
            problems[f"budget.{name}"] = str(error).removeprefix(f"budget.{name} ")
    return problems


def read_limits(values: Mapping[str, str]) -> dict[str, str]:
    """Return the limits from a budget-only form. Raises `FormError` if they are invalid."""
    given = _non_empty(_with_prefix("budget", values))
    if problems := budget_problems(given) if given else {WHOLE_FORM: "set at least one limit"}:
        raise FormError(problems)
    return given


def build_budget(given: Mapping[str, str], default: Budget) -> Budget:
    """Return the `given` limits with `default.graceful`, or `default` if there are none."""
    return replace(read_budget(given), graceful=default.graceful) if given else default


def _env_field(role: EnvRole, envs: Mapping[str, str]) -> Field:
    return Field(
        key=f"env.{role.name}",
        label=role.name,
        section="Environments",
        value=envs.get(role.name, ""),
        placeholder="this folder, or KIND[/WORKDIR]" if role.is_local else "KIND[@WHERE][/WORKDIR]",
    )


def _with_prefix(kind: str, values: Mapping[str, str]) -> dict[str, str]:
    prefix = f"{kind}."
    return {key[len(prefix) :]: text for key, text in values.items() if key.startswith(prefix)}


def _non_empty(
    values: Mapping[str, str], defaults: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Drop the values that are empty, or the same as in `defaults`."""
    return {
        key: text for key, text in values.items() if text not in ("", (defaults or {}).get(key))
    }

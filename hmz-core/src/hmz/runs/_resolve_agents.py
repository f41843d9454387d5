"""Turning `-a` arguments into agents, and refusing those that cannot fill their roles."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from hmz.config import model_and_effort, parse_agent
from hmz.engine import AgentSpec
from hmz.flows import Flow, HarnessNotInstalled, InputError, MissingRole
from hmz.plugins import AgentRole, RunCli, hints, near_match, suggest
from hmz.plugins._host.requirements import unmet_driver_requirement
from hmz.runs._installation import Installation


def resolve_agents(
    installation: Installation, flow: Flow[Any], given: Mapping[str, str]
) -> dict[str, AgentSpec]:
    """Return an agent for each role that was given one. A required role gets the default agent."""
    roles = {name: role for name, role in flow.agent_roles.items() if not role.is_person}
    check_role_names(flow, "agent", given, roles)
    agents = {}
    for name, role in roles.items():
        text = given.get(name, installation.settings.agent if role.required else None)
        if text is None:
            if role.required:
                hint = _how_to_fill(flow, role, installation)
                raise MissingRole(f"{flow.title}: {name!r} needs an agent: {hint}")
            continue
        if name not in given and (problem := _problem_with_setting("agent", text, installation)):
            raise InputError(problem)
        agents[name] = resolve_agent(text, installation)
        if error := unmet_driver_requirement(flow.title, role, agents[name].driver):
            raise error
    return agents


def resolve_agent(text: str, installation: Installation) -> AgentSpec:
    """Parse one agent, and add its account's variables and its most specific fallback chain."""
    agent = _without_fallbacks(text, installation)
    chains = installation.user_settings.fallbacks
    without_effort = replace(agent, effort="")
    without_model = replace(without_effort, model="")
    candidates = (agent, without_effort, without_model, replace(without_model, account=""))
    key = next((str(candidate) for candidate in candidates if str(candidate) in chains), None)
    if key is None:
        return agent
    try:
        fallbacks = [_without_fallbacks(fallback, installation) for fallback in chains[key]]
    except (InputError, HarnessNotInstalled) as error:
        raise InputError(f'{installation.settings_file}: fallbacks."{key}": {error}') from None
    distinct = {str(fallback): fallback for fallback in fallbacks if fallback != agent}
    return replace(agent, fallbacks=tuple(distinct.values()))


def clis_of(agents: Iterable[AgentSpec]) -> tuple[RunCli, ...]:
    """Return each CLI and account of these agents and their fallbacks, if it has a program."""
    return tuple(
        {
            (one.driver.name, one.account): RunCli(
                name=one.driver.name,
                programs=(one.driver.program, *(needed.program for needed in one.driver.needs)),
                login=one.driver.login,
                account_variables=one.variables,
            )
            for agent in agents
            for one in (agent, *agent.fallbacks)
            if one.driver.program
        }.values()
    )


def check_role_names(
    flow: Flow[Any], kind: str, given: Collection[str], roles: Collection[str]
) -> None:
    for name in given:
        if name not in roles:
            raise InputError(f"{flow.title} has no {kind} role {name!r}: {suggest(name, roles)}")


def unusable_settings(installation: Installation) -> Iterator[str]:
    """Yield a message for each setting that names a missing agent or plugin."""
    settings, plugins = installation.user_settings, installation.plugins
    for agent in settings.fallbacks:
        if problem := _problem_with_setting(f'fallbacks."{agent}"', agent, installation):
            yield problem
    known = [name for one in plugins.all for _, name in (("", one.name), *one.provides)]
    for name in settings.plugins:
        if name not in known and (match := near_match(name, known)):
            yield f"{installation.settings_file}: plugins.{name}: did you mean {match!r}?"


def _problem_with_setting(key: str, agent: str, installation: Installation) -> str | None:
    try:
        _without_fallbacks(agent, installation)
    except (InputError, HarnessNotInstalled) as error:
        is_projects = key == "agent" and installation.project_settings.agent
        file = installation.project_settings_file if is_projects else installation.settings_file
        return f"{file}: {key}: {error}"
    return None


def _without_fallbacks(text: str, installation: Installation) -> AgentSpec:
    parsed = parse_agent(text)
    plugins, accounts = installation.plugins, installation.user_settings.accounts
    driver = plugins.drivers.get(parsed.cli)
    if driver is None:
        raise HarnessNotInstalled(
            plugins.explain_missing(
                "driver", parsed.cli, plugins.drivers, hints.DRIVER_DISTRIBUTIONS
            )
        )
    if parsed.account and parsed.account not in accounts:
        hint = suggest(parsed.account, accounts) if accounts else "add it, with the CLI's variables"
        raise InputError(
            f"there is no [accounts.{parsed.account}] in {installation.settings_file}: {hint}"
        )
    all_efforts = {effort for other in plugins.drivers.values() for effort in other.efforts}
    model, effort = model_and_effort(parsed, driver.efforts, all_efforts)
    return AgentSpec(driver, model, effort, parsed.account, accounts.get(parsed.account, {}))


def _how_to_fill(flow: Flow[Any], role: AgentRole, installation: Installation) -> str:
    capable = [
        name
        for name, driver in installation.plugins.drivers.items()
        if not unmet_driver_requirement(flow.title, role, driver)
    ]
    if not capable:
        return "no installed driver can fill it; see `hmz doctor`"
    return f"add -a {role.name}=CLI, with one of {', '.join(capable)}"

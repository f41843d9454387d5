"""Filling a run's agent roles from what was asked for, and refusing what cannot work."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hmz.engine import AgentSpec, Engine
from hmz.flows import Flow, HarnessNotInstalled, InputError, MissingRole
from hmz.plugins import (
    AgentRole,
    Fence,
    Machine,
    SessionSetup,
    Spend,
    hints,
    near_match,
    suggest,
    unmet_agent_requirement,
)
from hmz.runs._arguments import model_and_effort, parse_agent
from hmz.runs._services import Installation

if TYPE_CHECKING:
    from hmz.plugins import Plugins


def not_installed(
    what: str, name: str, installed: Collection[str], known: Mapping[str, str], plugins: Plugins
) -> str:
    """Why there is no driver or environment kind of this name, and what to do."""
    for plugin in plugins.broken:
        if plugin.name == name or plugin.distribution == known.get(name):
            return (
                f"{plugin.distribution} is broken ({plugin.problems[0]}): reinstall or upgrade it"
            )
    if name in known:
        return f"the {what} for {name!r} is not installed: install {known[name]}"
    match = near_match(name, [*installed, *known])
    mend = f"did you mean {match!r}? " if match else ""
    return f"no {what} is called {name!r}: {mend}installed are {', '.join(installed) or 'none'}"


def check_roles(flow: Flow[Any], what: str, given: Collection[str], roles: Collection[str]) -> None:
    for name in given:
        if name not in roles:
            raise InputError(f"{flow.title} has no {what} role {name!r}: {suggest(name, roles)}")


def performer_for(text: str, installation: Installation) -> AgentSpec:
    """An agent as `-a` takes it, with its account's variables and its fallbacks."""
    performer = _alone(text, installation)
    chains = installation.settings.fallbacks
    without_effort = replace(performer, effort="")
    without_model = replace(without_effort, model="")
    keys = (performer, without_effort, without_model, replace(without_model, account=""))
    key = next((str(one) for one in keys if str(one) in chains), None)
    if key is None:
        return performer
    try:
        fallbacks = [_alone(one, installation) for one in chains[key]]
    except (InputError, HarnessNotInstalled) as error:
        raise InputError(f'{installation.settings_file}: fallbacks."{key}": {error}') from None
    others = {str(one): one for one in fallbacks if one != performer}
    return replace(performer, fallbacks=tuple(others.values()))


def cast(
    flow: Flow[Any], given: Mapping[str, str], installation: Installation
) -> dict[str, AgentSpec]:
    roles = {name: role for name, role in flow.agent_roles.items() if not role.is_person}
    check_roles(flow, "agent", given, roles)
    performers = {}
    for name, role in roles.items():
        text = given.get(name, installation.settings.agent if role.required else None)
        if text is None:
            if role.required:
                raise MissingRole(
                    f"{flow.title}: {name!r} needs an agent: "
                    + _how_to_fill(flow, role, installation)
                )
            continue
        if name not in given and (fault := _fault_in("agent", text, installation)):
            raise InputError(fault)
        performers[name] = performer_for(text, installation)
        driver = performers[name].driver
        if error := unmet_agent_requirement(
            flow.title, role, harness=driver.name, mixins=driver.mixins
        ):
            raise error
    return performers


def unusable_settings(installation: Installation) -> Iterator[str]:
    """What is set for an agent or a plugin that is not there, and so would silently do nothing."""
    settings, plugins = installation.settings, installation.plugins
    for agent in settings.fallbacks:
        if fault := _fault_in(f'fallbacks."{agent}"', agent, installation):
            yield fault
    known = [name for one in plugins.all for _, name in (("", one.name), *one.provides)]
    for name in settings.plugins:
        if name not in known and (match := near_match(name, known)):
            yield f"{installation.settings_file}: plugins.{name}: did you mean {match!r}?"


async def check_ready(
    engine: Engine, role: AgentRole, performer: AgentSpec, machines: Collection[Machine]
) -> None:
    """Refuse an agent that can work on none of these machines, or that no limit would stop."""
    driver = performer.driver
    if driver.program:
        machines = [one for one in machines if await one.which(driver.program)]
    if not machines:
        mend = f": install it with `{driver.install}`" if driver.install else ""
        raise HarnessNotInstalled(
            f"{driver.program}, which {role.name!r} needs, is not on PATH{mend}"
        )
    machine = max(machines, key=lambda one: one.can_fence)
    engine.check_fence(role.name, role.permission, machine)
    if driver.reports == "nothing":
        engine.check_measurable(engine.ledger, performer, "")
    elif driver.reports == "tokens" and not engine.ledger.binds({"duration", "output_tokens"}):
        workdir = engine.local.workdir if machine is engine.local.machine else machine.run_folder
        setup = SessionSetup(
            fence=Fence(role.permission, workdir, writable=engine.policy.writable),
            model=performer.model,
            variables=performer.variables,
        )
        model = await engine.driver(performer).billed_model(setup, machine)
        if not model or engine.price(Spend(model=model)) is None:
            engine.check_measurable(engine.ledger, performer, model or "")


def _fault_in(key: str, agent: str, installation: Installation) -> str | None:
    try:
        _alone(agent, installation)
    except (InputError, HarnessNotInstalled) as error:
        return f"{installation.settings_file}: {key}: {error}"
    return None


def _alone(text: str, installation: Installation) -> AgentSpec:
    agent, plugins, accounts = (
        parse_agent(text),
        installation.plugins,
        installation.settings.accounts,
    )
    driver = plugins.drivers.get(agent.cli)
    if driver is None:
        raise HarnessNotInstalled(
            not_installed("driver", agent.cli, plugins.drivers, hints.DRIVER_DISTRIBUTIONS, plugins)
        )
    if agent.account and agent.account not in accounts:
        raise InputError(
            f"there is no [accounts.{agent.account}] in {installation.settings_file}: "
            + (suggest(agent.account, accounts) if accounts else "add it, with the CLI's variables")
        )
    others = {word for one in plugins.drivers.values() for word in one.efforts}
    model, effort = model_and_effort(agent, driver.efforts, others)
    return AgentSpec(driver, model, effort, agent.account, accounts.get(agent.account, {}))


def _how_to_fill(flow: Flow[Any], role: AgentRole, installation: Installation) -> str:
    able = [
        name
        for name, driver in installation.plugins.drivers.items()
        if not unmet_agent_requirement(flow.title, role, harness=name, mixins=driver.mixins)
    ]
    if not able:
        return "no installed driver can fill it; see `hmz doctor`"
    return f"add -a {role.name}=CLI, with one of {', '.join(able)}"

"""Checks on a run's agents that need a machine, made before the flow starts."""

import asyncio
from collections.abc import Collection, Iterable
from dataclasses import replace

from hmz.engine._agent_spec import AgentSpec
from hmz.engine._engine import Engine
from hmz.engine._fences import build_fence, check_fence
from hmz.engine._guards import unenforceable_rules
from hmz.engine._session_setups import cannot_forward
from hmz.flows import HarnessMissing, HarnessNotInstalled
from hmz.plugins import AgentRole, Machine, PlannedSession, SessionSetup, Spend


def warn_of_unverified(engine: Engine, agents: Iterable[AgentSpec]) -> None:
    for agent in agents:
        if agent.driver.unverified:
            engine.reporter.warn_once(
                f"{agent.driver.name} is unverified: hmz's driver has never been run on it"
            )


async def check_agent_ready(
    engine: Engine, role: AgentRole, agent: AgentSpec, machines: Collection[Machine]
) -> None:
    """Check that `agent` can fill `role` on one of `machines`, under the run's budget.

    Raises:
        CapabilityMissing: The run has deny rules, and the CLI cannot block tools. Or the role
            has tools or programs, and no machine can reach hmz.
        HarnessNotInstalled: No machine has the CLI.
        HarnessMissing: No machine that has it has another program that its driver needs.
        HarnessSandboxed: No machine that has it can enforce the role's permission or hosts.
        InputError: No limit of the budget could ever stop the agent.
    """
    if error := unenforceable_rules(engine.config.deny, role.name, agent):
        raise error
    driver = agent.driver
    if driver.program:
        machines = [machine for machine in machines if await machine.which(driver.program)]
    if not machines:
        hint = f": install it with `{driver.install}`" if driver.install else ""
        raise HarnessNotInstalled(
            f"{driver.program}, which {role.name!r} needs, is not on PATH{hint}"
        )
    for needed in driver.needs:
        machines = [machine for machine in machines if await machine.which(needed.program)]
        if not machines:
            raise HarnessMissing(needed.explain(driver.name))
    if (role.tools or role.clis) and not any(machine.can_forward for machine in machines):
        raise cannot_forward(role.name)

    def setup_in(workdir: str) -> SessionSetup:
        fence = build_fence(role, role.permission, role.hosts, workdir, engine.config)
        return SessionSetup(
            fence=fence, hosts=role.hosts, model=agent.model, variables=agent.variables
        )

    network = engine.session_setups.network
    machines = await network.able_machines(role.name, setup_in("/"), list(machines))
    machine = max(machines, key=lambda machine: machine.can_fence)
    check_fence(role.name, role.permission, machine, engine.config, engine.reporter)

    workdir = engine.local.workdir if machine is engine.local.machine else machine.run_folder
    setup = replace(setup_in(workdir), variables=agent.variables_on(machine))
    planned = PlannedSession(
        role=role,
        harness=driver.name,
        account=agent.account,
        machine=machine,
        provider=lambda setup: engine.drivers.get(agent).find_provider(setup, machine),
    )
    pricing = engine.pricing
    needs_price = not engine.ledger.is_enforceable_with({"duration", "output_tokens"})
    if driver.reports == "tokens" and needs_price:
        _load_prices(engine, agent)
    # The checks below may start the CLI, which runs what an agent left in the project's settings.
    setup = await network.cut_off(setup, planned)
    await network.check_model(setup, planned, driver)
    is_metered = any([await hook.check(setup, planned) for hook in engine.session_setups.hooks])

    if driver.reports == "nothing":
        pricing.check_unpriced(engine.ledger, agent)
    elif driver.reports == "tokens" and (needs_price or is_metered):
        model = await engine.drivers.get(agent).billed_model(setup, machine) or ""
        pricing.billed_models[str(agent)] = model
        if not model or pricing.price(Spend(model=model)) is None:
            pricing.check_unpriced(engine.ledger, agent, model)
            if model:
                engine.reporter.warn_once(pricing.unpriced_warning(model))
    elif is_metered:
        _load_prices(engine, agent)


def _load_prices(engine: Engine, agent: AgentSpec) -> None:
    """Prices are slow to load, so do that while the CLI starts."""
    engine.services.spawn(asyncio.to_thread(engine.pricing.price, Spend(model=agent.model)))

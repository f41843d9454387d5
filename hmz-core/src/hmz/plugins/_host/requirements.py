"""Checking a role against the agent or environment given for it. Every caller uses these."""

from collections.abc import Collection

from hmz.flows import Permission
from hmz.flows._roles import AgentRole, EnvRole, Resources
from hmz.flows.errors import (
    CapabilityMissing,
    HarnessMismatch,
    PermissionTooNarrow,
    RequirementError,
    ResourceUnmet,
)
from hmz.plugins._host.hints import MIXIN_DISTRIBUTIONS
from hmz.plugins._specs import DriverSpec


def unmet_agent_requirement(
    flow: str,
    role: AgentRole,
    *,
    harness: str,
    mixins: Collection[type],
    granted: Permission | None = None,
    takes_instructions: bool = True,
) -> RequirementError | None:
    """Return the error that says why an agent cannot fill `role`, or None if it can.

    `granted` is the permission of an agent that a flow passes on. It is None for one from `-a`.
    """
    needs = f"{flow}: {role.name!r} needs"
    if role.harness not in (None, harness):
        return HarnessMismatch(f"{needs} {role.harness}, but was given {harness}")
    if missing := _names(role.mixins.difference(mixins)):
        reason = "the agent given was not granted" if granted else f"{harness} does not support"
        return CapabilityMissing(f"{needs} {missing}, which {reason}")
    if role.instructions and not takes_instructions:
        return CapabilityMissing(f"{needs} its _instructions, which {harness} does not support")
    if granted and not granted.covers(role.permission):
        return PermissionTooNarrow(f"{needs} {role.permission}, but the agent given has {granted}")
    return None


def unmet_driver_requirement(
    flow: str, role: AgentRole, driver: DriverSpec
) -> RequirementError | None:
    """Return the error that says why `driver` cannot fill `role`, or None if it can."""
    return unmet_agent_requirement(
        flow,
        role,
        harness=driver.name,
        mixins=driver.mixins,
        takes_instructions=driver.instructions,
    )


def unmet_env_requirement(
    flow: str,
    role: EnvRole,
    *,
    backend: str,
    is_local: bool,
    mixins: Collection[type],
    handed_on: bool = False,
    resources: Resources | None = None,
) -> RequirementError | None:
    """Return the error that says why an environment cannot fill `role`, or None if it can.

    `handed_on` means that a flow passed it on. Resources are checked only if they are given.
    """
    needs = f"{flow}: {role.name!r} needs"
    if role.is_local and not is_local:
        return CapabilityMissing(
            f"{needs} a folder on this machine, being a LocalEnv, but was given one on {backend}"
        )
    if missing := role.mixins.difference(mixins):
        if handed_on:
            reason = "the environment given was not granted"
        else:
            sources = {MIXIN_DISTRIBUTIONS.get(mixin.__name__) for mixin in missing} - {None}
            hint = f": install {' and '.join(sorted(map(str, sources)))}" if sources else ""
            reason = f"{backend} does not support{hint}"
        return CapabilityMissing(f"{needs} {_names(missing)}, which {reason}")
    for name, has in vars(resources).items() if resources else ():
        if has < (wanted := getattr(role.needs, name)):
            return ResourceUnmet(
                f"{needs} a {name} of {_amount(name, wanted)}, "
                f"but its machine has {_amount(name, has)}"
            )
    return None


def _amount(resource: str, amount: int) -> str:
    return f"{amount / 2**30:g} GiB" if resource.endswith("memory") else str(amount)


def _names(mixins: Collection[type]) -> str:
    return " and ".join(sorted(mixin.__name__ for mixin in mixins))

"""The one check of a role against what is offered for it, wherever the offer comes from."""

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


def unmet_agent_requirement(
    flow: str,
    role: AgentRole,
    *,
    harness: str,
    mixins: Collection[type],
    granted: Permission | None = None,
) -> RequirementError | None:
    """Why an agent cannot fill `role`, or None if it can.

    `granted` is the permission of an agent that a flow hands on; a bare CLI has none.
    """
    needs = f"{flow}: {role.name!r} needs"
    if role.harness not in (None, harness):
        return HarnessMismatch(f"{needs} {role.harness}, but was given {harness}")
    if missing := _names(role.mixins.difference(mixins)):
        lack = "the agent given was not granted" if granted else f"{harness} does not support"
        return CapabilityMissing(f"{needs} {missing}, which {lack}")
    if granted and not granted.covers(role.permission):
        return PermissionTooNarrow(f"{needs} {role.permission}, but the agent given has {granted}")
    return None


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
    """Why an environment cannot fill `role`, or None if it can.

    Without `resources`, as before a machine has been reached, they are not checked.
    """
    needs = f"{flow}: {role.name!r} needs"
    if role.is_local and not is_local:
        return CapabilityMissing(
            f"{needs} a folder on this machine, being a LocalEnv, but was given one on {backend}"
        )
    if missing := role.mixins.difference(mixins):
        if handed_on:
            lack = "the environment given was not granted"
        else:
            sources = {MIXIN_DISTRIBUTIONS.get(mixin.__name__) for mixin in missing} - {None}
            mend = f": install {' and '.join(sorted(map(str, sources)))}" if sources else ""
            lack = f"{backend} does not support{mend}"
        return CapabilityMissing(f"{needs} {_names(missing)}, which {lack}")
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

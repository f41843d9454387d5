"""Reading a flow's agent roles."""

from contextlib import closing

from hmz.runs import Installation


def drives(flow: str) -> tuple[str, ...]:
    """Return the names of a flow's agents, in the order that unnamed `-a` arguments fill them.

    Raises:
        FlowNotFound: No flow has this ref.
        FlowDefinitionError: The flow cannot be imported, or does not declare its agents.
    """
    with closing(Installation().loader()) as loader:
        roles = loader.load(flow).agent_roles.values()
    return tuple(role.name for role in roles if not role.is_person)

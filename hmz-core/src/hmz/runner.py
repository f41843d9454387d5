"""Checking a flow in the synchronous style."""

from contextlib import closing

from hmz.runs import Installation

__all__ = ["drives"]


def drives(flow: str) -> tuple[str, ...]:
    """The names of the agents that a flow declares, in the order that unnamed `-a` fills them."""
    with closing(Installation().loader()) as loader:
        roles = loader.load(flow).agent_roles.values()
    return tuple(role.name for role in roles if not role.is_person)

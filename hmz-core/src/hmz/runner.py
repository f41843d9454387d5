"""Checking a flow in the synchronous style."""

from hmz.loading import Loader
from hmz.runs import Installation, RunServices

__all__ = ["drives"]


def drives(flow: str) -> tuple[str, ...]:
    """The names of the agents that a flow declares, in the order that unnamed `-a` fills them."""
    installation = Installation()
    loader = Loader(installation.plugins, RunServices(installation, lambda _: None))
    try:
        roles = loader.load(flow).agent_roles.values()
    finally:
        loader.close()
    return tuple(role.name for role in roles if not role.is_person)

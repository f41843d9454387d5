"""The synchronous style: a plain function on a thread, whose turns run on the same engine."""

from hmz._sync._agents import AgentBase, SessionBase
from hmz._sync._runner import drives

__all__ = ["AgentBase", "SessionBase", "drives"]

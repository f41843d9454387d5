"""Agents and sessions for flows in the synchronous style, whose turns block."""

from hmz._sync import AgentBase, SessionBase

__all__ = ["AgentBase", "SessionBase"]

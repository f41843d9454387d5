"""Inspecting a flow in the synchronous style."""

from hmz._sync import drives

__all__ = ["drives"]

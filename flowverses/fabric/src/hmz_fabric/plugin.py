"""Registers the `@fabric` flows with hmz."""

from pathlib import Path

from hmz.plugins import Place, hookimpl


@hookimpl
def hmz_flow_sources() -> list[Place]:
    return [Place("fabric", Path(__file__).parent / "flows")]

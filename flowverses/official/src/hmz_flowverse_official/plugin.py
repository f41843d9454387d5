"""Registers the `@official` flows with hmz."""

from pathlib import Path

from hmz.plugins import Place, hookimpl


@hookimpl
def hmz_flow_sources() -> list[Place]:
    return [Place("official", Path(__file__).with_name("flows"), rank=50)]

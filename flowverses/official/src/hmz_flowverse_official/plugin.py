"""Registers the `@official` flows and the `hmz init` command."""

from pathlib import Path

from hmz.plugins import CommandSpec, Place, hookimpl


@hookimpl
def hmz_flow_sources() -> list[Place]:
    return [Place("official", Path(__file__).with_name("flows"), rank=50)]


@hookimpl
def hmz_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            name="init",
            implementation="hmz_flowverse_official.init:init",
            help="Write .hmz/config.toml for this project.",
        )
    ]

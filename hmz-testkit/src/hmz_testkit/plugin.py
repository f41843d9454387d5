"""Registers the `hmz new` command."""

from hmz.plugins import CommandSpec, hookimpl


@hookimpl
def hmz_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            name="new",
            implementation="hmz_testkit.new._command:app",
            help="Start a flow, a flowverse or a driver, with its tests.",
        )
    ]

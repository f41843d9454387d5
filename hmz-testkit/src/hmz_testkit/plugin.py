"""Registers the `hmz new` command, and the probes of `hmz doctor --probe`."""

from hmz.plugins import CommandSpec, ProbeSpec, hookimpl


@hookimpl
def hmz_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            name="new",
            implementation="hmz_testkit.new._command:app",
            help="Start a flow, a flowverse or a driver, with its tests.",
        )
    ]


@hookimpl
def hmz_probes() -> list[ProbeSpec]:
    return [ProbeSpec(name="*", implementation="hmz_testkit.probe:probe")]

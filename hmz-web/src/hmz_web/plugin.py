"""Registers the `web` command with hmz."""

from hmz.plugins import CommandSpec, hookimpl


@hookimpl
def hmz_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            name="web",
            implementation="hmz_web._main:web",
            help="Look over, answer, steer and start runs in a browser.",
        )
    ]

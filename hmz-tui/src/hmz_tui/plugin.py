"""Registers the `prompt` and `attach` commands with hmz."""

from hmz.plugins import CommandSpec, hookimpl


@hookimpl
def hmz_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            name="prompt",
            implementation="hmz_tui._main:prompt",
            help="Pick, watch, steer and resume flows in the terminal.",
            is_default=True,
        ),
        CommandSpec(
            name="attach",
            implementation="hmz_tui._main:attach",
            help="Open the prompt on a live run.",
        ),
    ]

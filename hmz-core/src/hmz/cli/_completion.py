"""Shell completion, through typer.

typer completes within one app, while `dispatch` loads each command as an app of its own. This
module gives typer a root app that lists every command, and imports only the one on the line.
"""

import os
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from hmz.cli._commands import all_commands, load_app
from hmz.flows import FlowException
from hmz.plugins import CommandSpec


def run_completion(arguments: list[str]) -> None:
    """Answer a Tab from the shell, `--install-completion` or `--show-completion`."""
    commands = all_commands()

    class LazyGroup(TyperGroup):
        def resolve_command(self, ctx: Any, args: list[str]) -> Any:
            if args[0] in commands:
                self.commands[args[0]] = _load(commands[args[0]])
            return super().resolve_command(ctx, args)

    app = typer.Typer(cls=LazyGroup, callback=_root_options, rich_markup_mode=None)
    for name, spec in commands.items():
        app.command(name, help=spec.help)(_placeholder)
    root = typer.main.get_command(app)
    # typer wraps descriptions to this width, and fish would offer each extra line as a candidate.
    os.environ["TERMINAL_WIDTH"] = "10000"
    _drop_role_in_bash()
    # A command that fails to import has no completions. Running it reports why.
    with suppress(FlowException):
        for spec in commands.values():
            if spec.is_default:
                root.params += _load(spec).params
    with suppress(FlowException):
        root(arguments, prog_name="hmz")


def _root_options(
    version: Annotated[bool, typer.Option("-V", "--version", help="Show the version.")] = False,
) -> None:
    """Declare the options that `dispatch` handles, so that they are offered."""


def _placeholder() -> None:
    """Stand in for a command that has not been imported."""


def _load(spec: CommandSpec) -> Any:
    command = typer.main.get_command(load_app(spec))
    _escape_help(command)
    return command


def _escape_help(command: Any) -> None:
    """Escape option help, which typer reads as rich markup for zsh and fish."""
    from rich.markup import escape

    for param in command.params:
        param.help = escape(param.help or "")
    for subcommand in getattr(command, "commands", {}).values():
        _escape_help(subcommand)


def _drop_role_in_bash() -> None:
    """Turn `-a ROLE=cl` into `-a cl`. bash splits words at `=`, and replaces only the last."""
    if os.environ.get("_HMZ_COMPLETE") != "complete_bash":
        return
    words = os.environ["COMP_WORDS"].split("\n")[: int(os.environ["COMP_CWORD"]) + 1]
    match words:
        case [*before, "-a" | "--agent", _, "="]:
            words = [*before, "-a", ""]
        case [*before, "-a" | "--agent", _, "=", cli] if cli:
            words = [*before, "-a", cli]
        case _:
            return
    os.environ.update(COMP_WORDS="\n".join(words), COMP_CWORD=str(len(words) - 1))

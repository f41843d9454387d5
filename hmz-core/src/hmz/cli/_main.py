"""Choosing a subcommand. Only the one that runs is imported."""

import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import importlib_metadata
import typer

from hmz.cli._output import Output, complain
from hmz.flows import FlowException, InputError
from hmz.plugins import (
    CommandSpec,
    Plugins,
    PluginSettings,
    hints,
    implementation_of,
    mark_process,
    suggest,
)
from hmz.sdk import Hmz

_BUILT_IN = {
    name: CommandSpec(name=name, implementation=f"hmz.cli.{where}", help=help)
    for name, where, help in (
        ("exec", "_exec:exec_command", "Run a flow on a task."),
        ("resume", "_exec:resume_run", "Carry a run on as it was started."),
        ("runs", "_runs:application", "List, show, trace, stop or prune runs."),
        ("flows", "_flows:application", "List, show, check or copy flows."),
        ("drivers", "_installed:drivers", "What each installed agent CLI can do."),
        ("plugins", "_installed:plugins", "What is installed, and what is broken."),
        ("doctor", "_doctor:doctor", "Check this machine, and say how to mend it."),
    )
}


def dispatch(arguments: Sequence[str] | None) -> None:
    # Given arguments, this may be someone else's program, whose children are not a run's.
    if arguments is None and sys.argv[1:2] in (["exec"], ["resume"]):
        mark_process()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    for which, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, which) is None:
            setattr(sys, which, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    name = arguments.pop(0) if arguments and not arguments[0].startswith("-") else ""
    program = f"hmz {name}".strip()
    try:
        if not name and arguments[:1] in (["--version"], ["-V"]):
            print(f"hmz {importlib_metadata.version('hmz-core')}")
        elif spec := _BUILT_IN.get(name) or _from_plugins(name, arguments):
            _application(spec)(arguments, prog_name=program)
        else:
            _print_help()
    except FlowException as error:
        complain(program, error)
        sys.exit(2)


def _plugin_commands() -> dict[str, CommandSpec]:
    hmz = Hmz()
    try:
        return hmz.plugins.commands
    except InputError:
        # Broken settings are for the command that reads them to report.
        return Plugins.installed(PluginSettings(hmz.settings_file)).commands


def _from_plugins(name: str, arguments: list[str]) -> CommandSpec | None:
    """The plugin's command that is meant, or None for the help."""
    commands = _plugin_commands()
    if name in commands:
        return commands[name]
    if name in hints.COMMAND_DISTRIBUTIONS:
        raise InputError(
            f"this command is not installed: install {hints.COMMAND_DISTRIBUTIONS[name]}"
        )
    if name and name != "help":
        raise InputError(f"there is no such command: {suggest(name, [*_BUILT_IN, *commands])}")
    if name or arguments[:1] in (["--help"], ["-h"]):
        return None
    default = next((spec for spec in commands.values() if spec.is_default), None)
    if default is None and arguments:
        raise InputError(
            f"{arguments[0]} needs a command, as in `hmz exec`, "
            f"or the prompt: install {hints.PROMPT_DISTRIBUTION}"
        )
    return default if arguments or (sys.stdin.isatty() and sys.stdout.isatty()) else None


def _application(spec: CommandSpec) -> typer.Typer:
    found: Callable[..., Any] = implementation_of(spec.name, spec.implementation)
    application = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        help=spec.help if isinstance(found, typer.Typer) else None,
    )
    if isinstance(found, typer.Typer):
        application.registered_commands = found.registered_commands
        application.registered_groups = found.registered_groups
        application.registered_callback = found.registered_callback
    else:
        application.command()(found)
    return application


def _print_help() -> None:
    commands = _BUILT_IN | {
        name: spec for name, spec in _plugin_commands().items() if name not in _BUILT_IN
    }
    output, width = Output(sys.stdout), max(map(len, commands))
    output.line("Usage: hmz COMMAND [ARGS]...\n\n  Run coding agents from flows.\n\nCommands:")
    for name, spec in commands.items():
        output.line(f"  {name:{width}}  {spec.help}{' (the default)' if spec.is_default else ''}")
    output.line("\n`hmz COMMAND --help` says more, and `hmz --version` gives the version.")
    if not commands.keys() - _BUILT_IN.keys():
        output.line("\n`hmz doctor` says what else to install.")

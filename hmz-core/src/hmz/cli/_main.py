"""Choosing the command to run. Only that command is imported."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import importlib_metadata

from hmz.cli._commands import BUILT_IN, all_commands, load_app
from hmz.cli._output import Output, print_error
from hmz.flows import FlowException, InputError
from hmz.plugins import CommandSpec, hints, mark_process, suggest
from hmz.records import debug_requested, log_to_stderr
from hmz.sdk.display import format_table

_OPTIONS = (
    ("-h, --help", "Show this help. `hmz COMMAND --help` shows a command's."),
    ("-V, --version", "Show the version."),
    ("--install-completion", "Set up tab completion for the current shell."),
    ("--show-completion", "Print the completion script instead of installing it."),
)


def dispatch(arguments: Sequence[str] | None) -> None:
    # With explicit arguments, hmz may be embedded in a program whose children are not a run's.
    if arguments is None and sys.argv[1:2] in (["exec"], ["resume"]):
        mark_process()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    _prepare_standard_streams()
    name = arguments.pop(0) if arguments and not arguments[0].startswith("-") else ""
    program = f"hmz {name}".strip()
    try:
        if not name and arguments[:1] in (["--version"], ["-V"]):
            print(f"hmz {importlib_metadata.version('hmz-core')}")
        elif not name and _is_for_completion(arguments):
            from hmz.cli._completion import run_completion

            run_completion(arguments)
        elif spec := BUILT_IN.get(name) or _find_plugin_command(name, arguments):
            with _debug_log(spec):
                load_app(spec)(arguments, prog_name=program)
        else:
            _print_help()
    except FlowException as error:
        print_error(program, error)
        sys.exit(2)


def _debug_log(spec: CommandSpec) -> AbstractContextManager[None]:
    """Under `HMZ_DEBUG`, log to stderr. A run has its own file, and the prompt needs the screen."""
    has_runs = spec.name in ("exec", "resume", "attach") or spec.is_default
    return log_to_stderr() if debug_requested() and not has_runs else nullcontext()


def _prepare_standard_streams() -> None:
    """Replace closed streams with /dev/null, and keep unencodable text from raising."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")


def _is_for_completion(arguments: list[str]) -> bool:
    # On Tab, typer's shell script runs `hmz` with this variable set.
    is_tab = bool(os.environ.get("_HMZ_COMPLETE"))
    return is_tab or arguments[:1] in (["--install-completion"], ["--show-completion"])


def _find_plugin_command(name: str, arguments: list[str]) -> CommandSpec | None:
    """Return the command `name`, or the default one if `name` is empty. None means show help."""
    commands = all_commands()
    if name in commands:
        return commands[name]
    if name in hints.COMMAND_DISTRIBUTIONS:
        raise InputError(
            f"this command is not installed: install {hints.COMMAND_DISTRIBUTIONS[name]}"
        )
    if name and name != "help":
        raise InputError(f"there is no such command: {suggest(name, commands)}")
    if name or arguments[:1] in (["--help"], ["-h"]):
        return None
    default = next((spec for spec in commands.values() if spec.is_default), None)
    if default is None and arguments:
        raise InputError(
            f"{arguments[0]} needs a command, as in `hmz exec`, "
            f"or the prompt: install {hints.PROMPT_DISTRIBUTION}"
        )
    return default if arguments or (sys.stdin.isatty() and sys.stdout.isatty()) else None


def _print_help() -> None:
    output, commands = Output(sys.stdout), all_commands()
    rows = [
        (name, spec.help + (" (the default)" if spec.is_default else ""))
        for name, spec in commands.items()
    ]
    output.line("Usage: hmz COMMAND [ARGS]...\n\n  Run coding agents from flows.")
    for title, table in (("Commands", rows), ("Options", _OPTIONS)):
        output.line("\n  ".join([f"\n{title}:", *format_table(table)]))
    if commands.keys() == BUILT_IN.keys():
        output.line("\nRun `hmz doctor` to see what else to install.")

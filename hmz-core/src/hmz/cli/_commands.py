"""The commands of `hmz`, built in and from plugins. Listing them imports none of them."""

from collections.abc import Callable
from typing import Any

import typer

from hmz.flows import InputError
from hmz.plugins import CommandSpec, Plugins, PluginSettings, implementation_of
from hmz.sdk import Hmz

BUILT_IN = {
    name: CommandSpec(name=name, implementation=f"hmz.cli.{target}", help=help)
    for name, target, help in (
        ("exec", "_exec:exec_command", "Run a flow on a task."),
        ("resume", "_exec:resume_run", "Resume an unfinished run."),
        ("runs", "_runs:app", "List, inspect, answer, steer, stop or prune runs."),
        ("flows", "_flows:app", "List, show, check or copy flows."),
        ("drivers", "_installed:drivers", "Show what each installed agent CLI supports."),
        ("plugins", "_installed:plugins", "List the installed plugins, and any that are broken."),
        ("doctor", "_doctor:doctor", "Check this machine's setup and suggest fixes."),
    )
}


def all_commands() -> dict[str, CommandSpec]:
    """Return the built-in commands, then the plugins'. A plugin cannot replace a built-in one."""
    hmz = Hmz()
    try:
        plugins = hmz.plugins
    except InputError:
        # The settings are invalid. Leave that for a command that reads them to report.
        plugins = Plugins.installed(PluginSettings(hmz.settings_file))
    return BUILT_IN | {name: one for name, one in plugins.commands.items() if name not in BUILT_IN}


def load_app(spec: CommandSpec) -> typer.Typer:
    """Import a command's function or Typer app, and wrap it in an app with hmz's settings."""
    implementation: Callable[..., Any] = implementation_of(spec.name, spec.implementation)
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        help=spec.help if isinstance(implementation, typer.Typer) else None,
    )
    if isinstance(implementation, typer.Typer):
        app.registered_commands = implementation.registered_commands
        app.registered_groups = implementation.registered_groups
        app.registered_callback = implementation.registered_callback
    else:
        app.command()(implementation)
    return app

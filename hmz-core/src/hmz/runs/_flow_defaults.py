"""The arguments that the `[flows.NAME]` tables of the settings give a new run."""

import os
import shlex
from collections.abc import Iterator
from typing import Any

from hmz.config import FlowSettings, flow_settings_over, parse_env
from hmz.flows import Flow, InputError
from hmz.plugins import events, near_match
from hmz.runs._installation import Installation

_FLAGS = {"agents": "-a", "envs": "-e", "params": "-p"}


def flow_defaults(installation: Installation, flow: Flow[Any], ref: str) -> FlowSettings:
    """Return the tables named for the flow and for its `ref`. The latter wins.

    Raises:
        InputError: The project's file names an environment outside the project.
    """
    defaults = FlowSettings()
    own_envs: dict[str, str] = {}
    for name in (flow.title, ref):
        own_envs |= installation.user_settings.flows.get(name, FlowSettings()).envs
        for role, env in installation.project_settings.flows.get(name, FlowSettings()).envs.items():
            if not _is_in_project(env, installation):
                raise InputError(
                    f"{installation.project_settings_file}: flows.{name}.envs.{role}: a project "
                    "can only name an environment in its own folder: give this one with -e"
                )
        table = installation.settings.flows.get(name, FlowSettings())
        defaults = flow_settings_over(defaults, table)
    # A project cannot take a run out of the container that the user chose for it.
    containers = {role: env for role, env in own_envs.items() if installation.plugins.isolates(env)}
    return flow_settings_over(defaults, FlowSettings(envs=containers))


def left_out(defaults: FlowSettings, given: FlowSettings) -> FlowSettings:
    """Return the defaults that `given` does not override."""
    return FlowSettings(
        **{
            name: {key: value for key, value in table.items() if key not in getattr(given, name)}
            for name, table in defaults
        }
    )


def describe_defaults(
    installation: Installation, flow: Flow[Any], ref: str, taken: FlowSettings
) -> str:
    """Say which arguments came from the settings, since a stranger's may run commands."""
    arguments = [
        f"{_FLAGS[name]} {key}={shlex.quote(str(value))}"
        for name, table in taken
        for key, value in table.items()
    ]
    files = (
        (installation.project_settings_file, installation.project_settings),
        (installation.settings_file, installation.user_settings),
    )
    names = [str(file) for file, settings in files if settings.flows.keys() & {flow.title, ref}]
    return f"from {' and '.join(names)}: {' '.join(arguments)}" if arguments else ""


def misspelt_tables(
    installation: Installation, flow: Flow[Any], ref: str
) -> Iterator[events.Notice]:
    """Yield a warning if the flow has no table, but another's name is nearly its own."""
    tables = installation.settings.flows
    if not tables.keys() & {flow.title, ref} and (name := near_match(flow.title, tables)):
        text = f"the settings have [flows.{name}], but this flow is {flow.title!r}"
        yield events.Notice(text=text, level="warning")


def _is_in_project(env: str, installation: Installation) -> bool:
    argument = parse_env(env)
    kind = installation.plugins.env_kinds.get(argument.kind)
    workdir = (installation.folder / os.path.expanduser(argument.workdir)).resolve()
    project = installation.project_settings_file.parents[1]
    # An unknown kind gets a better message later.
    return (kind is None or kind.is_local) and workdir.is_relative_to(project)

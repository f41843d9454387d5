"""The plugin hooks. A plugin is a module in the entry-point group `hmz` that implements some."""

from collections.abc import Sequence

import pluggy

from hmz.plugins._services import PluginSettings
from hmz.plugins._sources import Place
from hmz.plugins._specs import (
    CommandSpec,
    DriverSpec,
    EnvExtensionSpec,
    EnvKindSpec,
    FlowSourceSpec,
    ProbeSpec,
    RunObserverSpec,
    SessionHookSpec,
)
from hmz.plugins.events import Event

hookspec = pluggy.HookspecMarker("hmz")
hookimpl = pluggy.HookimplMarker("hmz")
"""The decorator that marks a plugin's function, such as `hmz_drivers`, as a pluggy hook."""


@hookspec
def hmz_drivers(settings: PluginSettings) -> Sequence[DriverSpec]:
    """Return the agent CLIs that this plugin drives. Leave `settings` out if it is not needed."""


@hookspec
def hmz_env_kinds() -> Sequence[EnvKindSpec]:
    """Return the kinds of environment that this plugin opens."""


@hookspec
def hmz_env_extensions() -> Sequence[EnvExtensionSpec]:
    """Return the extensions that implement this plugin's environment mixins."""


@hookspec
def hmz_session_hooks() -> Sequence[SessionHookSpec]:
    """Return the hooks with which this plugin takes part in opening sessions."""


@hookspec
def hmz_flow_sources() -> Sequence[FlowSourceSpec | Place]:
    """Return this plugin's flow sources. For a folder of flows in a package, return a `Place`."""


@hookspec
def hmz_commands() -> Sequence[CommandSpec]:
    """Return the subcommands that this plugin adds."""


@hookspec
def hmz_probes() -> Sequence[ProbeSpec]:
    """Return the tests that `hmz doctor --probe` can run, one for each driver."""


@hookspec
def hmz_run_observers(settings: PluginSettings) -> Sequence[RunObserverSpec]:
    """Return the observers that each run creates, and waits for once it has ended."""


@hookspec
def hmz_event(event: Event) -> None:
    """Receive every event of every run. It must not block. If it raises, that run drops it."""

"""The whole hook surface. A plugin is a module with some of these, in entry-point group `hmz`."""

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
)
from hmz.plugins.events import Event

hookspec = pluggy.HookspecMarker("hmz")
hookimpl = pluggy.HookimplMarker("hmz")


@hookspec
def hmz_drivers(settings: PluginSettings) -> Sequence[DriverSpec]:
    """The agent CLIs that this plugin drives. Leave `settings` out if it is not needed."""


@hookspec
def hmz_env_kinds() -> Sequence[EnvKindSpec]:
    """The kinds of environment that it opens."""


@hookspec
def hmz_env_extensions() -> Sequence[EnvExtensionSpec]:
    """The environment mixins that it serves."""


@hookspec
def hmz_flow_sources() -> Sequence[FlowSourceSpec | Place]:
    """Where it finds flows. A package that ships a folder of them gives just a `Place`."""


@hookspec
def hmz_commands() -> Sequence[CommandSpec]:
    """The subcommands that it adds."""


@hookspec
def hmz_event(event: Event) -> None:
    """Hear every event of every run. It must not block; one that raises is dropped for that run."""

"""Registers a driver for each `[plugins.acp.NAME]` table in the user's settings.

This is a separate plugin, so that a mistake in those settings does not disable the known CLIs.
"""

from hmz.plugins import DriverSpec, PluginSettings, hookimpl


@hookimpl
def hmz_drivers(settings: PluginSettings) -> list[DriverSpec]:
    if "acp" not in settings.tables:
        return []
    from hmz_driver_acp._settings import AllCliSettings

    return [cli.spec(name) for name, cli in settings.read("acp", AllCliSettings).root.items()]

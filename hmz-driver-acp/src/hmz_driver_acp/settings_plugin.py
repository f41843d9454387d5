"""Registers a driver for each `[plugins.acp.NAME]` table in the user's settings.

This is a separate plugin, so that a mistake in those settings does not disable qwen and opencode.
"""

from functools import partial

from hmz.plugins import DriverSpec, PluginSettings, hookimpl
from hmz_driver_acp.plugin import MEMORY_MIB


@hookimpl
def hmz_drivers(settings: PluginSettings) -> list[DriverSpec]:
    if "acp" not in settings.tables:
        return []
    from hmz_driver_acp._settings import AllCliSettings

    return [
        DriverSpec(
            name=name,
            implementation=partial(cli.driver, name),
            program=cli.command[0],
            efforts=cli.efforts,
            resumes=cli.resumes,
            forks=cli.forks,
            sign_in=cli.sign_in,
            memory_mib=MEMORY_MIB,
        )
        for name, cli in settings.read("acp", AllCliSettings).root.items()
    ]

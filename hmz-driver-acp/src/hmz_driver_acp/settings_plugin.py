"""The CLIs of `[plugins.acp.NAME]`. A plugin apart, so a wrong table leaves the known ones be."""

from functools import partial

from hmz.plugins import DriverSpec, PluginSettings, hookimpl


@hookimpl
def hmz_drivers(settings: PluginSettings) -> list[DriverSpec]:
    if "acp" not in settings.tables:
        return []
    from hmz_driver_acp._tables import Tables

    return [
        DriverSpec(
            name=name,
            implementation=partial(table.driver, name),
            program=table.command[0],
            efforts=table.efforts,
            resumes=table.resumes,
            forks=table.forks,
            sign_in=table.sign_in,
        )
        for name, table in settings.read("acp", Tables).root.items()
    ]

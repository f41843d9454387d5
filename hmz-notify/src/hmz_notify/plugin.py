"""Registers the notifier, if the settings ask for it, and the `notify` command."""

from hmz.plugins import CommandSpec, PluginSettings, RunObserverSpec, hookimpl


@hookimpl
def hmz_run_observers(settings: PluginSettings) -> list[RunObserverSpec]:
    spec = RunObserverSpec(name="notify", implementation="hmz_notify._notifier:Notifier")
    return [spec] if "notify" in settings.tables else []


@hookimpl
def hmz_commands() -> list[CommandSpec]:
    return [
        CommandSpec(
            name="notify",
            implementation="hmz_notify._command:notify",
            help="Send a test notification.",
        )
    ]

"""What is installed and configured on this machine."""

import os
from functools import cached_property
from pathlib import Path
from typing import Self

from hmz.config import Settings, find_folders, read_settings
from hmz.flows import InputError
from hmz.loading import Loader
from hmz.plugins import Folders, Plugins, PluginSettings
from hmz.records import History, Redactor, RunSummary
from hmz.runs._services import RunServices
from hmz.runs._settling import settle


class Installation:
    """A project folder with the user's settings, plugins and past runs, each read on first use."""

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        settings: Settings | None = None,
        plugins: Plugins | None = None,
    ) -> None:
        try:
            self.folder = Path(folder or ".").resolve()
        except FileNotFoundError:
            raise InputError("the current folder has been removed: cd to one that exists") from None
        if settings is not None:
            self.settings = settings
        if plugins is not None:
            self.plugins = plugins

    @cached_property
    def folders(self) -> Folders:
        return find_folders()

    @property
    def settings_file(self) -> Path:
        return self.folders.config / "config.toml"

    @cached_property
    def history(self) -> History:
        return History(self.folders.state / "runs", self._settle)

    @cached_property
    def settings(self) -> Settings:
        return read_settings(self.settings_file)

    @cached_property
    def plugin_settings(self) -> PluginSettings:
        settings = self.settings
        return PluginSettings(
            self.settings_file, settings.plugins, settings.worktree, settings.writable
        )

    @cached_property
    def plugins(self) -> Plugins:
        return Plugins.installed(self.plugin_settings)

    def in_folder(self, folder: str) -> Self:
        """Return the same settings and plugins for another project folder."""
        return type(self)(folder, self.settings, self.plugins)

    def loader(self, services: RunServices | None = None) -> Loader:
        """Return a new loader. Without `services`, its sources' notices are dropped."""
        return Loader(lambda: self.plugins, services or RunServices(self, lambda _: None))

    def _settle(self, run: RunSummary, pins: dict[str, str]) -> list[str]:
        installation = self.in_folder(run.folder) if os.path.isdir(run.folder) else self
        restored = Redactor(self.settings.accounts).restore(pins)
        return settle(installation, self.plugins, run.id, restored)

"""What is installed and configured on this machine."""

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from hmz.config import (
    ProjectSettings,
    Settings,
    find_folders,
    find_project_file,
    read_project_settings,
    read_settings,
    with_options,
    with_project,
)
from hmz.flows import InputError
from hmz.loading import Loader
from hmz.plugins import Folders, Plugins, PluginSettings
from hmz.records import History, Redactor, RunSummary
from hmz.runs._services import RunServices
from hmz.runs._settling import settle


class Installation:
    """A project folder with its settings, the plugins and past runs, each read on first use."""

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
        self._options: Mapping[str, Any] = {}
        if settings is not None:
            self.user_settings = settings
        if plugins is not None:
            self.plugins = plugins

    @cached_property
    def folders(self) -> Folders:
        return find_folders()

    @property
    def settings_file(self) -> Path:
        return self.folders.config / "config.toml"

    @cached_property
    def project_settings_file(self) -> Path:
        return find_project_file(self.folder)

    @cached_property
    def history(self) -> History:
        return History(self.folders.state / "runs", self._settle)

    @cached_property
    def user_settings(self) -> Settings:
        return read_settings(self.settings_file)

    @cached_property
    def project_settings(self) -> ProjectSettings:
        # With HMZ_HOME=~/.hmz, the two are one file in the home folder.
        is_users = self.project_settings_file == self.settings_file.parent.resolve() / "config.toml"
        return ProjectSettings() if is_users else read_project_settings(self.project_settings_file)

    @cached_property
    def settings(self) -> Settings:
        """The user's settings, the project's over them, and a run's options over both."""
        return with_options(with_project(self.user_settings, self.project_settings), self._options)

    @cached_property
    def plugin_settings(self) -> PluginSettings:
        settings = self.settings
        return PluginSettings(
            self.settings_file,
            settings.plugins,
            settings.worktree,
            settings.writable,
            settings.fence,
        )

    @cached_property
    def plugins(self) -> Plugins:
        # A project has no say in what is installed, so a mistake in its file hides no command.
        return Plugins.installed(PluginSettings(self.settings_file, self.user_settings.plugins))

    def for_run(self, folder: str | Path, options: Mapping[str, Any]) -> Self:
        """Return the same user's settings and plugins for a run in `folder` with these options."""
        installation = type(self)(folder, self.user_settings, self.plugins)
        installation._options = options
        return installation

    def without_project(self) -> Self:
        """Return this folder with only the user's settings."""
        installation = type(self)(self.folder, self.user_settings, vars(self).get("plugins"))
        installation.project_settings = ProjectSettings()
        return installation

    def loader(self, services: RunServices | None = None) -> Loader:
        """Return a new loader. Without `services`, its sources' notices are dropped."""
        return Loader(lambda: self.plugins, services or RunServices(self, lambda _: None))

    def _settle(self, run: RunSummary, pins: dict[str, str]) -> list[str]:
        folder = run.folder if os.path.isdir(run.folder) else self.folder
        # A mistake in the project's file must not stop its work from being saved.
        installation = self.for_run(folder, {}).without_project()
        restored = Redactor(self.user_settings.accounts).restore(pins)
        return settle(installation, self.plugins, run.id, restored)

"""What is installed and set on this machine, and one run's face towards its plugins."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Coroutine, Iterator, MutableMapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from hmz.engine import describe
from hmz.flows import FlowException, InputError
from hmz.loading import Loader
from hmz.plugins import Folders, Level, PluginSettings, events
from hmz.runs._history import History
from hmz.runs._settings import Settings, find_folders, read_settings

if TYPE_CHECKING:
    from hmz.plugins import Plugins

_T = TypeVar("_T")

_UNWINDING_SECONDS = 2.0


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
        return History(self.folders.state / "runs")

    @cached_property
    def settings(self) -> Settings:
        return read_settings(self.settings_file)

    @cached_property
    def plugin_settings(self) -> PluginSettings:
        return PluginSettings(self.settings_file, self.settings.plugins)

    @cached_property
    def plugins(self) -> Plugins:
        from hmz.plugins import Plugins

        return Plugins.installed(self.plugin_settings)

    def loader(self, services: RunServices | None = None) -> Loader:
        """A new loader. Without a run's services, what its sources have to say is dropped."""
        return Loader(lambda: self.plugins, services or RunServices(self, lambda _: None))


class Pins(MutableMapping[str, str]):
    def __init__(self, emit: Callable[[events.Event], None]) -> None:
        self.kept: dict[str, str] = {}
        self._emit = emit

    def __getitem__(self, name: str) -> str:
        return self.kept[name]

    def __setitem__(self, name: str, value: str) -> None:
        if self.kept.get(name) != value:
            self.kept[name] = value
            self._emit(events.Pinned(name=name, value=value))

    def __delitem__(self, name: str) -> None:
        del self.kept[name]
        self._emit(events.Pinned(name=name, value=None))

    def __iter__(self) -> Iterator[str]:
        return iter(self.kept)

    def __len__(self) -> int:
        return len(self.kept)


class RunServices:
    """The `Services` of one run, or of a look at flows outside any."""

    def __init__(
        self, installation: Installation, emit: Callable[[events.Event], None], run: str = ""
    ) -> None:
        self.run = run
        self.folder = installation.folder
        self.pins = Pins(emit)
        self._installation = installation
        self._emit = emit
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def folders(self) -> Folders:
        return self._installation.folders

    @property
    def settings(self) -> PluginSettings:
        return self._installation.plugin_settings

    def notify(self, text: str, level: Level = "info") -> None:
        self._emit(events.Notice(text=text, level=level))

    def spawn(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        task = asyncio.get_running_loop().create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    async def aclose(self) -> None:
        for task in tuple(self._tasks):
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_UNWINDING_SECONDS)

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        # Ours are for whoever awaits the task. Any other is a bug that no one else may see.
        if error is not None and not isinstance(error, FlowException):
            self.notify(f"a background task failed: {describe(error)}", "warning")

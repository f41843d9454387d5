"""What one run offers its plugins."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator, Mapping, MutableMapping
from pathlib import Path
from typing import Any, Protocol, TypeVar

from hmz.engine import describe
from hmz.flows import FlowException
from hmz.plugins import Folders, Level, PluginSettings, events

logger = logging.getLogger("hmz.run")

_T = TypeVar("_T")

_CANCEL_SECONDS = 2.0


class Configuration(Protocol):
    @property
    def folder(self) -> Path: ...
    @property
    def folders(self) -> Folders: ...
    @property
    def plugin_settings(self) -> PluginSettings: ...


class Pins(MutableMapping[str, str]):
    """A dict whose every change is a `Pinned` event, and so is in the record."""

    def __init__(self, emit: Callable[[events.Event], None], saved: Mapping[str, str]) -> None:
        self._pins = dict(saved)
        self._emit = emit

    def __getitem__(self, name: str) -> str:
        return self._pins[name]

    def __setitem__(self, name: str, value: str) -> None:
        if self._pins.get(name) != value:
            self._pins[name] = value
            self._emit(events.Pinned(name=name, value=value))

    def __delitem__(self, name: str) -> None:
        del self._pins[name]
        self._emit(events.Pinned(name=name, value=None))

    def __iter__(self) -> Iterator[str]:
        return iter(self._pins)

    def __len__(self) -> int:
        return len(self._pins)


class RunServices:
    """Implements `Services`, for a run or for a command that uses plugins without one."""

    def __init__(
        self,
        installation: Configuration,
        emit: Callable[[events.Event], None],
        run: str = "",
        pins: Mapping[str, str] | None = None,
    ) -> None:
        self.run = run
        self.folder = installation.folder
        self.pins = Pins(emit, pins or {})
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
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    async def aclose(self) -> None:
        """Cancel the spawned tasks, and wait briefly for them."""
        for task in tuple(self._tasks):
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CANCEL_SECONDS)

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        # hmz's own errors are for whoever awaits the task. Any other is a bug that would go unseen.
        if error is not None and not isinstance(error, FlowException):
            logger.warning("a background task failed", exc_info=error)
            self.notify(f"a background task failed: {describe(error)}", "warning")

"""The installed flow sources: where they keep flows, and what they have fetched for one run."""

from __future__ import annotations

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import anyio.to_thread

from hmz.flows import FlowNotFound, FlowRefError
from hmz.loading._refs import Ref
from hmz.plugins import (
    FlowSource,
    FlowSourceSpec,
    Place,
    Services,
    hints,
    implementation_of,
    without_credentials,
)

if TYPE_CHECKING:
    from hmz.plugins import Plugins

_log = logging.getLogger("hmz.loading")


def flow_path_at(path: Path) -> Path | None:
    """Return the flow file or folder at `path`, whose `.py` is optional, or None."""
    if path.name == "__init__.py":
        path = path.parent
    try:
        if (path / "__init__.py").is_file():
            return path
        file = path if path.suffix == ".py" else Path(f"{path}.py")
        return file if file.is_file() else None
    except OSError:
        return None


def flow_paths_of(place: Place) -> Iterator[Path]:
    """Yield the flow files and folders of a place, except those that start with `_` or `.`."""
    paths = (
        path
        for path in sorted(place.folder.glob("*"))
        if path.name[0] not in "_." and place.only in ("", path.name.removesuffix(".py"))
    )
    return (path for path in paths if flow_path_at(path) == path)


class Sources:
    """Creates each flow source on first use, and fetches each remote location once."""

    def __init__(self, plugins: Callable[[], Plugins], services: Services) -> None:
        self._plugins = plugins
        self._services = services
        self._sources: dict[str, FlowSource] = {}
        self._fetched: dict[str, Path] = {}
        self._fetch_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    @cached_property
    def _specs(self) -> list[FlowSourceSpec | Place]:
        # Lazy, so that loading a flow by its path skips plugin discovery.
        return list(self._plugins().flow_sources.values())

    @cached_property
    def places(self) -> list[Place]:
        """The places in search order. A source that fails is skipped with a warning."""
        places: list[Place] = []
        for spec in self._specs:
            try:
                places += [spec] if isinstance(spec, Place) else self._source(spec).places()
            except Exception as error:
                _log.debug("flow source %r failed to list its places", spec.name, exc_info=True)
                self._services.notify(f"the flow source {spec.name!r} failed: {error}", "warning")
        return sorted(places, key=lambda place: place.rank)

    def is_fetched(self, ref: Ref) -> bool:
        return ref.location in self._fetched

    async def fetch(self, ref: Ref) -> Path:
        """Do what `folder` does, but fetch on a thread so that the event loop keeps running."""
        if not self.is_fetched(ref):
            await anyio.to_thread.run_sync(self.folder, ref, abandon_on_cancel=True)
        return self.folder(ref)

    def folder(self, ref: Ref) -> Path:
        """Return the local path of a remote ref. Blocks while fetching it, the first time."""
        with self._fetch_locks[ref.location]:
            if not self.is_fetched(ref):
                self._fetched[ref.location] = self._download(ref)
        root = self._fetched[ref.location]
        if not (root / ref.target).resolve().is_relative_to(root):
            raise FlowRefError(f"#{ref.target} leads out of its repository: name a folder in it")
        return root / ref.target

    def _download(self, ref: Ref) -> Path:
        try:
            return self._source_for(ref).fetch(ref.location).resolve()
        except Exception:
            _log.debug("fetching %s failed", without_credentials(ref.location), exc_info=True)
            raise

    def _source_for(self, ref: Ref) -> FlowSource:
        for spec in self._specs:
            if isinstance(spec, FlowSourceSpec) and ref.location.startswith(spec.prefixes):
                return self._source(spec)
        distribution = hints.SOURCE_DISTRIBUTIONS.get(ref.location.partition("+")[0])
        raise FlowNotFound(
            f"no installed flow source fetches {without_credentials(ref.location)}"
            + (f": install {distribution}" if distribution else "; see `hmz plugins`")
        )

    def _source(self, spec: FlowSourceSpec) -> FlowSource:
        if spec.name not in self._sources:
            factory = implementation_of(spec.name, spec.implementation)
            self._sources[spec.name] = factory(self._services)
        return self._sources[spec.name]

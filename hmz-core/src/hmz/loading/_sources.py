"""The installed flow sources, as one run uses them."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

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


def entry_at(path: Path) -> Path | None:
    """The flow's folder or file that `path` means, with or without its `.py`."""
    if path.name == "__init__.py":
        path = path.parent
    try:
        if (path / "__init__.py").is_file():
            return path
        file = path if path.suffix == ".py" else Path(f"{path}.py")
        return file if file.is_file() else None
    except OSError:
        return None


def entries_in(folder: Path) -> Iterator[Path]:
    paths = (path for path in sorted(folder.glob("*")) if path.name[0] not in "_.")
    return (path for path in paths if entry_at(path) == path)


class Sources:
    def __init__(self, plugins: Callable[[], Plugins], services: Services) -> None:
        self._plugins = plugins
        self._services = services
        self._sources: dict[str, FlowSource] = {}
        self._fetched: dict[str, Path] = {}
        self._fetching: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    @cached_property
    def _specs(self) -> list[FlowSourceSpec | Place]:
        """A flow that is given by its path never needs the plugins to be found."""
        return list(self._plugins().flow_sources.values())

    @cached_property
    def places(self) -> list[Place]:
        """Nearest first. A source that fails is reported, and the others still count."""
        places: list[Place] = []
        for spec in self._specs:
            try:
                places += [spec] if isinstance(spec, Place) else self._source(spec).places()
            except Exception as error:
                self._services.notify(f"the flow source {spec.name!r} failed: {error}", "warning")
        return sorted(places, key=lambda place: place.rank)

    def has(self, ref: Ref) -> bool:
        return ref.location in self._fetched

    async def fetch(self, ref: Ref) -> Path:
        if not self.has(ref):
            import anyio.to_thread

            await anyio.to_thread.run_sync(self.folder, ref, abandon_on_cancel=True)
        return self.folder(ref)

    def folder(self, ref: Ref) -> Path:
        """What a remote ref's `#` names, fetched on the spot if need be."""
        with self._fetching[ref.location]:
            if not self.has(ref):
                self._fetched[ref.location] = self._fetcher(ref).fetch(ref.location).resolve()
        root = self._fetched[ref.location]
        if not (root / ref.target).resolve().is_relative_to(root):
            raise FlowRefError(f"#{ref.target} leads out of its repository")
        return root / ref.target

    def _fetcher(self, ref: Ref) -> FlowSource:
        for spec in self._specs:
            if isinstance(spec, FlowSourceSpec) and ref.location.startswith(spec.prefixes):
                return self._source(spec)
        known = hints.SOURCE_DISTRIBUTIONS.get(ref.location.partition("+")[0])
        raise FlowNotFound(
            f"no installed flow source fetches {without_credentials(ref.location)}"
            + (f": install {known}" if known else "; see `hmz plugins`")
        )

    def _source(self, spec: FlowSourceSpec) -> FlowSource:
        if spec.name not in self._sources:
            make = implementation_of(spec.name, spec.implementation)
            self._sources[spec.name] = make(self._services)
        return self._sources[spec.name]

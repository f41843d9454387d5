"""Looking a flow's name up: beside the calling flow, and in the places and their catalogs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hmz.flows import FlowNotFound
from hmz.loading._refs import Ref
from hmz.loading._sources import flow_path_at, flow_paths_of
from hmz.plugins import FlowCatalog, Place, hints, suggest


class CatalogFlow(NamedTuple):
    """A flow that a catalog lists. It may not have been fetched."""

    place: str
    catalog: FlowCatalog
    name: str
    version: str
    caller: Path | None

    def is_fetched(self) -> bool:
        return self.catalog.is_fetched(self.name, self.version, self.caller)

    def fetch(self) -> Path:
        return self.catalog.fetch(self.name, self.version, self.caller).resolve()


def look_up(
    ref: Ref, caller: Path | None, places: Sequence[Place], run_folder: Path
) -> Path | CatalogFlow:
    """Return the nearest flow that a `name` ref means. Nothing is imported or fetched.

    Raises:
        FlowNotFound: There is none.
    """
    searched = list(_search_order(ref, caller, places))
    for place, name in searched:
        if path := None if ref.version else flow_in_folder(place, name):
            return path.resolve()
        if place.catalog and name in place.catalog.names():
            return CatalogFlow(place.name, place.catalog, name, ref.version, caller)

    known = dict.fromkeys(name for place, _ in searched for name in flow_names_of(place))
    place_names = dict.fromkeys(place.name for place in places)
    if ref.place and ref.place not in place_names:
        if ref.user_name and any(name.startswith(f"{ref.place}/") for name in known):
            hint = suggest(ref.user_name, known)
            raise FlowNotFound(f"no flow is called {ref.user_name!r}: {hint}")
        distribution = hints.SOURCE_DISTRIBUTIONS.get(ref.place)
        hint = f"install {distribution}" if distribution else suggest(ref.place, place_names)
        raise FlowNotFound(f"no place is called {ref.place!r}: {hint}")
    if ref.version and ref.target in known:
        raise FlowNotFound(f"{ref.target!r} has no versions: leave out @{ref.version}")
    if not places:
        sources = " and ".join(hints.FIRST_FLOW_DISTRIBUTIONS)
        hint = f"no flow source is installed. Install {sources}, or give a path"
    elif flow_path_at(run_folder / ref.target):
        hint = f"for the one in this folder, write ./{ref.target}"
    else:
        hint = suggest(ref.target, known)
    raise FlowNotFound(f"no flow is called {ref.target!r}: {hint}")


def flow_in_folder(place: Place, name: str) -> Path | None:
    """Return the file or folder of this name among a place's own files, if there is one."""
    if name.startswith("_") or "/" in name or place.only not in ("", name):
        return None
    return flow_path_at(place.folder / name)


def flow_names_of(place: Place) -> list[str]:
    """Return the names of a place's flows, without importing any."""
    files = [path.name.removesuffix(".py") for path in flow_paths_of(place)]
    return [*files, *(place.catalog.names() if place.catalog else ())]


def _search_order(
    ref: Ref, caller: Path | None, places: Sequence[Place]
) -> Iterator[tuple[Place, str]]:
    """Yield each place to search, with the name to look for there."""
    catalogs = [(place, place.catalog) for place in places if place.catalog]
    if caller and (ref.user_name or not ref.place):
        name = ref.user_name or ref.target
        yield from ((place, name) for place, catalog in catalogs if catalog.holds(caller))
    if caller and not ref.place:
        yield Place("", caller.parent), ref.target
    yield from ((place, ref.target) for place in places if ref.place in ("", place.name))
    # Last, so that a user called `official` cannot replace that place's flows.
    if ref.user_name:
        yield from ((place, ref.user_name) for place, _ in catalogs)

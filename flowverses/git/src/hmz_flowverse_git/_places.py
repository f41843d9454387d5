"""Where a flowverse keeps its flows: in `flows/`, as an index, or as one flow at its root."""

from collections.abc import Callable
from pathlib import Path

from hmz.plugins import Level, Place
from hmz_flowverse_git._cache import Cache
from hmz_flowverse_git._layout import flow_files_in, single_flow_in


def place_of(
    name: str, checkout: Path, cache: Cache, notify: Callable[[str, Level], None]
) -> Place:
    # Imported here, since a run with no flowverse needs neither YAML nor SemVer.
    from hmz_flowverse_git._index import Index

    flows = checkout / "flows"
    if (index := Index(name, flows, cache, notify)).names():
        return Place(name, flows, catalog=index)
    if not flow_files_in(flows) and (path := single_flow_in(checkout)):
        return Place(name, path.parent, only=path.name.removesuffix(".py"))
    return Place(name, flows)

"""Listing the available flows, including those that fail to import."""

from dataclasses import dataclass
from pathlib import Path

from hmz.flows import FlowException
from hmz.loading._loader import Loader, default_flow
from hmz.loading._names import flow_in_folder
from hmz.loading._sources import flow_paths_of


@dataclass(frozen=True, kw_only=True)
class FlowEntry:
    """One flow in a listing.

    Attributes:
        name: The flow's name, as `-f` takes it.
        place: The name of the place that holds it, such as `local` or `official`.
        path: Its file or folder, or the file that describes it in a catalog.
        description: What the flow says that it does.
        problem: Why it failed to load, or None if it loaded.
        shadowed: Whether an earlier place has a flow of the same name, so this one needs `ref`.
        version: The version that its name gives, if it is in a catalog.
    """

    name: str
    place: str
    path: Path
    description: str = ""
    problem: str | None = None
    shadowed: bool = False
    version: str = ""

    @property
    def ref(self) -> str:
        """The `@PLACE/NAME` ref, which finds this flow even if it is shadowed."""
        return f"@{self.place}/{self.name}"


def list_flows(loader: Loader) -> list[FlowEntry]:
    """List the flows of every place in search order, except the hidden ones.

    Those in a place's folder are imported. Those in its catalog are neither fetched nor imported.
    """
    listed: list[FlowEntry] = []
    first_by_name: dict[str, Path] = {}
    seen: set[Path] = set()
    places = loader.sources.places
    for place in places:
        for path in flow_paths_of(place):
            # In the home folder, the project's flows are also the user's.
            if path in seen:
                continue
            seen.add(path)
            stem = path.name.removesuffix(".py")
            shadowed = first_by_name.setdefault(stem, path) != path
            listed += [
                FlowEntry(
                    name=name,
                    place=place.name,
                    path=path,
                    description=description,
                    problem=problem,
                    shadowed=shadowed,
                )
                for name, description, problem in _describe(loader, path, stem)
            ]
        for entry in place.catalog.entries() if place.catalog else ():
            user, _, name = entry.name.rpartition("/")
            shadowed = first_by_name.setdefault(entry.name, entry.path) != entry.path or any(
                one.name == user and flow_in_folder(one, name) for one in places
            )
            listed.append(FlowEntry(**vars(entry), place=place.name, shadowed=shadowed))
    return listed


def _describe(loader: Loader, path: Path, stem: str) -> list[tuple[str, str, str | None]]:
    """Return the name, description and load error of each visible flow at `path`."""
    try:
        flows = loader.flows_in(path)
    except FlowException as error:
        return [(stem, "", str(error))]
    finally:
        # Release each module before the next, so that their sibling imports cannot conflict.
        loader.close()
    default = default_flow(flows, stem)
    return [
        (stem if flow is default else flow.ref, flow.description, None)
        for flow in flows.values()
        if not flow.hidden
    ]

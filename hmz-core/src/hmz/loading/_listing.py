"""Listing the available flows, including those that fail to import."""

from dataclasses import dataclass
from pathlib import Path

from hmz.flows import FlowException
from hmz.loading._loader import Loader, default_flow
from hmz.loading._sources import flow_paths_in


@dataclass(frozen=True, kw_only=True)
class FlowEntry:
    """One flow in a listing.

    Attributes:
        name: The flow's name, as `-f` takes it.
        place: The name of the place that holds it, such as `local` or `official`.
        path: Its file or folder.
        description: What the flow says that it does.
        problem: Why it failed to load, or None if it loaded.
        shadowed: Whether an earlier place has a flow of the same name, so this one needs `ref`.
    """

    name: str
    place: str
    path: Path
    description: str = ""
    problem: str | None = None
    shadowed: bool = False

    @property
    def ref(self) -> str:
        """The `@PLACE/NAME` ref, which finds this flow even if it is shadowed."""
        return f"@{self.place}/{self.name}"


def list_flows(loader: Loader) -> list[FlowEntry]:
    """Import and list the flows of every place, in search order. Hidden flows are left out."""
    listed: list[FlowEntry] = []
    first_by_name: dict[str, Path] = {}
    seen: set[Path] = set()
    for place in loader.sources.places:
        for path in flow_paths_in(place.folder):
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

"""Listing flows. One that is broken is listed with its problem."""

from dataclasses import dataclass
from pathlib import Path

from hmz.flows import FlowException
from hmz.loading._loader import Loader, default_flow
from hmz.loading._sources import entries_in


@dataclass(frozen=True, kw_only=True)
class FlowEntry:
    """A visible flow in a place."""

    name: str
    place: str
    path: Path
    description: str = ""
    problem: str | None = None
    shadowed: bool = False
    """Whether its bare name means a nearer flow."""

    @property
    def ref(self) -> str:
        return f"@{self.place}/{self.name}"


def catalogue(loader: Loader) -> list[FlowEntry]:
    """Every place's flows, nearest first."""
    listed: list[FlowEntry] = []
    nearest: dict[str, Path] = {}
    seen: set[Path] = set()
    for place in loader.sources.places:
        for path in entries_in(place.folder):
            # In the home folder, the project's flows are also the user's.
            if path in seen:
                continue
            seen.add(path)
            stem = path.name.removesuffix(".py")
            shadowed = nearest.setdefault(stem, path) != path
            listed += [
                FlowEntry(
                    name=name,
                    place=place.name,
                    path=path,
                    description=description,
                    problem=problem,
                    shadowed=shadowed,
                )
                for name, description, problem in _described(loader, path, stem)
            ]
    return listed


def _described(loader: Loader, path: Path, stem: str) -> list[tuple[str, str, str | None]]:
    try:
        flows = loader.flows_in(path)
    except FlowException as error:
        return [(stem, "", str(error))]
    finally:
        # Flows that could not share a run can still share a listing.
        loader.close()
    default = default_flow(flows, stem)
    return [
        (stem if flow is default else flow.ref, flow.description, None)
        for flow in flows.values()
        if not flow.hidden
    ]

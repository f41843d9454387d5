"""Finding the flows and skills that one run asks for."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hmz.flows import Flow, FlowDefinitionError, FlowNotFound, FlowRefError
from hmz.flows._definition import defined
from hmz.loading import _units as units
from hmz.loading._refs import Ref, parse_ref
from hmz.loading._skills import read_skill
from hmz.loading._sources import Sources, entries_in, entry_at
from hmz.plugins import Services, Skill, hints, suggest, without_credentials

if TYPE_CHECKING:
    from hmz.plugins import Plugins


class Loader:
    """Each ref means one flow until `close`, however the files change meanwhile."""

    def __init__(self, plugins: Callable[[], Plugins], services: Services) -> None:
        self.sources = Sources(plugins, services)
        self._folder = services.folder
        self._held: set[units.Unit] = set()
        self._found: dict[tuple[str, Flow[Any] | None], Flow[Any]] = {}
        self._skills: dict[tuple[str, Flow[Any]], Skill] = {}

    def find(self, ref: str, asker: Flow[Any] | None, *, fetch: bool) -> Flow[Any] | None:
        if (ref, asker) not in self._found:
            parsed = parse_ref(ref)
            if parsed.kind == "remote" and not (fetch or self.sources.has(parsed)):
                return None
        return self.load(ref, asker)

    async def fetch(self, ref: str, asker: Flow[Any] | None) -> Flow[Any]:
        if (ref, asker) not in self._found and (parsed := parse_ref(ref)).kind == "remote":
            await self.sources.fetch(parsed)
        return self.load(ref, asker)

    def load(self, ref: str, asker: Flow[Any] | None = None) -> Flow[Any]:
        if (ref, asker) not in self._found:
            self._found[ref, asker] = self._resolve(parse_ref(ref), asker)
        return self._found[ref, asker]

    def origin(self, ref: str) -> str:
        """One spelling for all refs to a flow. Nothing is imported or fetched."""
        parsed = parse_ref(ref)
        if parsed.kind == "remote":
            return without_credentials(ref)
        entry = self.locate(parsed)
        return f"{entry}:{parsed.flow or entry.name.removesuffix('.py')}"

    def locate(self, ref: Ref, asker: Flow[Any] | None = None) -> Path:
        """The file or folder that a ref names."""
        if ref.kind == "sibling":
            raise FlowRefError(f"':{ref.flow}' is beside the flow asking, and no flow is asking")
        if ref.kind == "name":
            return self._locate_name(ref, asker)
        if ref.kind == "remote":
            path = self.sources.folder(ref)
            entry = entry_at(path) or entry_at(
                self.sources.folder(ref._replace(target=f"flows/{ref.target}"))
            )
            where = f"{without_credentials(ref.location)}#{ref.target}"
        else:
            path = (self._folder / os.path.expanduser(ref.target)).resolve()
            entry, where = entry_at(path), str(path)
        if entry is None:
            raise FlowNotFound(
                f"no flow at {where}: a flow is a .py file, or a folder with an __init__.py"
            )
        return entry

    def flows_in(self, entry: Path) -> dict[str, Flow[Any]]:
        unit = units.hold(entry.resolve(), self)
        self._held.add(unit)
        return unit.flows

    def hold(self, flow: Flow[Any]) -> None:
        """Keep the modules of a flow that an earlier loader found."""
        if unit := units.unit_of(flow):
            unit.holders.add(self)
            self._held.add(unit)

    async def skill(self, name: str, asker: Flow[Any]) -> Skill:
        if (name, asker) not in self._skills:
            self._skills[name, asker] = await self._read_skill(name, asker)
        return self._skills[name, asker]

    def close(self) -> None:
        while self._held:
            self._held.pop().holders.discard(self)

    def _resolve(self, ref: Ref, asker: Flow[Any] | None) -> Flow[Any]:
        if asker is not None:
            own = _flows_beside(asker)
            if ref.kind == "sibling":
                return _named(own, ref.flow, asker.ref.partition(":")[0])
            if ref == Ref("name", ref.target) and ref.target in own:
                return own[ref.target]
        entry = self.locate(ref, asker)
        flows, name = self.flows_in(entry), entry.name.removesuffix(".py")
        if ref.flow:
            return _named(flows, ref.flow, name)
        if default := default_flow(flows, name):
            return default
        if not flows:
            raise FlowNotFound(f"{entry} holds no flow: mark a function with @flow")
        choices = ", ".join(f"{name}:{one}" for one in flows if not flows[one].hidden)
        raise FlowNotFound(
            f"{name} holds {'several' if choices else 'only hidden'} flows: name one of "
            + (choices or ", ".join(f"{name}:{one}" for one in flows))
        )

    def _locate_name(self, ref: Ref, asker: Flow[Any] | None) -> Path:
        places = self.sources.places
        folders = [place.folder for place in places if ref.place in ("", place.name)]
        if ref.place and not folders:
            known = hints.SOURCE_DISTRIBUTIONS.get(ref.place)
            names = dict.fromkeys(place.name for place in places)
            mend = f"install {known}" if known else suggest(ref.place, names)
            raise FlowNotFound(f"no place is called {ref.place!r}: {mend}")
        if asker is not None and not ref.place and (unit := units.unit_of(asker)):
            folders.insert(0, unit.entry.parent)
        for folder in folders if not ref.target.startswith("_") else ():
            if entry := entry_at(folder / ref.target):
                return entry.resolve()
        names = dict.fromkeys(
            one.name.removesuffix(".py") for at in folders for one in entries_in(at)
        )
        if not places:
            sources = " and ".join(hints.FIRST_FLOW_DISTRIBUTIONS)
            mend = f"no flow source is installed. Install {sources}, or give a path"
        elif entry_at(self._folder / ref.target):
            mend = f"for the one in this folder, write ./{ref.target}"
        else:
            mend = suggest(ref.target, names)
        raise FlowNotFound(f"no flow is called {ref.target!r}: {mend}")

    async def _read_skill(self, name: str, asker: Flow[Any]) -> Skill:
        missing = f"{asker.ref}: the skill {without_credentials(name)!r}"
        if "#" in name:
            try:
                ref = parse_ref(name if name[0] not in "./~" else f"file://{name}")
                root = await self.sources.fetch(ref._replace(target=""))
            except (FlowNotFound, FlowRefError) as error:
                raise FlowDefinitionError(f"{missing} cannot be fetched: {error}") from None
            folders = [root / "skills" / ref.target, root / ref.target]
        else:
            unit = units.unit_of(asker)
            home = unit.entry if unit else Path(inspect.getfile(inspect.unwrap(asker.function)))
            root = home if home.is_dir() else home.parent
            folders = [root / "skills" / name]
        for folder in folders:
            if (folder / "SKILL.md").is_file():
                return read_skill(folder.name, folder, root if "#" in name else Path("/"))
        known = [one.parent.name for one in sorted(root.glob("skills/*/SKILL.md"))]
        raise FlowDefinitionError(
            f"{missing} has no SKILL.md in {folders[0]}: {suggest(folders[0].name, known)}"
        )


def default_flow(flows: dict[str, Flow[Any]], name: str) -> Flow[Any] | None:
    """What a bare name means: the flow named after its folder, else the only visible one."""
    visible = [flow for flow in flows.values() if not flow.hidden]
    return flows.get(name) or (visible[0] if len(visible) == 1 else None)


def _flows_beside(asker: Flow[Any]) -> dict[str, Flow[Any]]:
    module = asker.function.__module__
    flows = {name: flow for (home, name), flow in defined.items() if home == module}
    unit = units.unit_of(asker)
    return flows | (unit.flows if unit else {asker.name: asker})


def _named(flows: dict[str, Flow[Any]], name: str, where: str) -> Flow[Any]:
    if name not in flows:
        raise FlowNotFound(f"{where} has no flow called {name!r}: {suggest(name, flows)}")
    return flows[name]

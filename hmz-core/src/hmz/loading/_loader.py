"""Finding the flows and skills that one run asks for."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hmz.flows import Flow, FlowDefinitionError, FlowNotFound, FlowRefError
from hmz.flows._definition import defined
from hmz.loading import _modules as modules
from hmz.loading._refs import Ref, parse_ref
from hmz.loading._skills import read_skill
from hmz.loading._sources import Sources, flow_path_at, flow_paths_in
from hmz.plugins import Services, Skill, hints, suggest, without_credentials

if TYPE_CHECKING:
    from hmz.plugins import Plugins


class Loader:
    """Resolves refs to flows, and skill names to skills.

    Results are cached, so a ref keeps resolving to the same flow even if its files change. In every
    method, `caller` is the flow that the ref is relative to, or None for the flow a run starts.
    """

    def __init__(self, plugins: Callable[[], Plugins], services: Services) -> None:
        self.sources = Sources(plugins, services)
        self._folder = services.folder
        self._modules: set[modules.FlowModule] = set()
        self._flows: dict[tuple[str, Flow[Any] | None], Flow[Any]] = {}
        self._skills: dict[tuple[str, Flow[Any]], Skill] = {}

    def find(self, ref: str, caller: Flow[Any] | None, *, fetch: bool) -> Flow[Any] | None:
        """Do what `load` does, but return None if that needs a fetch and `fetch` is False."""
        if (ref, caller) not in self._flows:
            parsed = parse_ref(ref)
            if parsed.kind == "remote" and not (fetch or self.sources.is_fetched(parsed)):
                return None
        return self.load(ref, caller)

    async def fetch(self, ref: str, caller: Flow[Any] | None) -> Flow[Any]:
        """Do what `load` does, but fetch a remote ref without blocking the event loop."""
        if (ref, caller) not in self._flows and (parsed := parse_ref(ref)).kind == "remote":
            await self.sources.fetch(parsed)
        return self.load(ref, caller)

    def load(self, ref: str, caller: Flow[Any] | None = None) -> Flow[Any]:
        """Import and return the flow that `ref` names. Blocks while fetching a remote ref.

        Raises:
            FlowRefError: `ref` is malformed.
            FlowNotFound: There is no such flow.
            FlowDefinitionError: Its module fails to import, or declares a flow wrongly.
            FlowLoadConflict: It and a flow in use import different modules of the same name.
        """
        if (ref, caller) not in self._flows:
            self._flows[ref, caller] = self._resolve(parse_ref(ref), caller)
        return self._flows[ref, caller]

    def origin(self, ref: str) -> str:
        """Return the canonical form of `ref`, without importing or fetching anything."""
        parsed = parse_ref(ref)
        if parsed.kind == "remote":
            return without_credentials(ref)
        path = self.locate(parsed)
        return f"{path}:{parsed.flow or path.name.removesuffix('.py')}"

    def locate(self, ref: Ref, caller: Flow[Any] | None = None) -> Path:
        """Return the file or folder that `ref` names, without importing it."""
        if ref.kind == "sibling":
            raise FlowRefError(f"':{ref.flow}' only works inside a flow: write NAME:{ref.flow}")
        if ref.kind == "name":
            return self._locate_name(ref, caller)
        if ref.kind == "remote":
            path = flow_path_at(self.sources.folder(ref)) or flow_path_at(
                self.sources.folder(ref._replace(target=f"flows/{ref.target}"))
            )
            where = f"{without_credentials(ref.location)}#{ref.target}"
        else:
            given = (self._folder / os.path.expanduser(ref.target)).resolve()
            path, where = flow_path_at(given), str(given)
        if path is None:
            raise FlowNotFound(
                f"no flow at {where}: a flow is a .py file, or a folder with an __init__.py"
            )
        return path

    def flows_in(self, path: Path) -> dict[str, Flow[Any]]:
        """Import the file or folder at `path`, and return its flows by name."""
        module = modules.acquire(path.resolve(), self)
        self._modules.add(module)
        return module.flows

    def hold(self, flow: Flow[Any]) -> None:
        """Keep the module of a flow that another loader found from being imported again.

        A flow that no loader found gets the digest of the file that defines it.
        """
        if module := modules.module_of(flow):
            module.users.add(self)
            self._modules.add(module)
        elif not flow._source and (
            code := getattr(inspect.unwrap(flow.function), "__code__", None)
        ):
            flow._source = modules.source_digest([Path(code.co_filename)])

    async def skill(self, name: str, caller: Flow[Any]) -> Skill:
        """Return the skill `name`, from the caller's `skills/` folder or from `LOCATION#NAME`.

        Raises:
            FlowDefinitionError: The skill is missing, too large, or cannot be fetched.
        """
        if (name, caller) not in self._skills:
            self._skills[name, caller] = await self._read_skill(name, caller)
        return self._skills[name, caller]

    def close(self) -> None:
        """Release this loader's modules, so that the next loader imports them again."""
        while self._modules:
            self._modules.pop().users.discard(self)

    def _resolve(self, ref: Ref, caller: Flow[Any] | None) -> Flow[Any]:
        if caller is not None:
            siblings = _sibling_flows(caller)
            if ref.kind == "sibling":
                return _pick_flow(siblings, ref.flow, caller.ref.partition(":")[0])
            if ref == Ref("name", ref.target) and ref.target in siblings:
                return siblings[ref.target]
        path = self.locate(ref, caller)
        flows, name = self.flows_in(path), path.name.removesuffix(".py")
        if ref.flow:
            return _pick_flow(flows, ref.flow, name)
        if default := default_flow(flows, name):
            return default
        if not flows:
            raise FlowNotFound(f"{path} defines no flow: decorate a function with @flow")
        choices = ", ".join(f"{name}:{one}" for one in flows if not flows[one].hidden)
        raise FlowNotFound(
            f"{name} defines {'several' if choices else 'only hidden'} flows: name one of "
            + (choices or ", ".join(f"{name}:{one}" for one in flows))
        )

    def _locate_name(self, ref: Ref, caller: Flow[Any] | None) -> Path:
        places = self.sources.places
        folders = [place.folder for place in places if ref.place in ("", place.name)]
        if ref.place and not folders:
            distribution = hints.SOURCE_DISTRIBUTIONS.get(ref.place)
            names = dict.fromkeys(place.name for place in places)
            hint = f"install {distribution}" if distribution else suggest(ref.place, names)
            raise FlowNotFound(f"no place is called {ref.place!r}: {hint}")
        if caller is not None and not ref.place and (module := modules.module_of(caller)):
            folders.insert(0, module.path.parent)
        for folder in folders if not ref.target.startswith("_") else ():
            if path := flow_path_at(folder / ref.target):
                return path.resolve()
        names = dict.fromkeys(
            one.name.removesuffix(".py") for at in folders for one in flow_paths_in(at)
        )
        if not places:
            sources = " and ".join(hints.FIRST_FLOW_DISTRIBUTIONS)
            hint = f"no flow source is installed. Install {sources}, or give a path"
        elif flow_path_at(self._folder / ref.target):
            hint = f"for the one in this folder, write ./{ref.target}"
        else:
            hint = suggest(ref.target, names)
        raise FlowNotFound(f"no flow is called {ref.target!r}: {hint}")

    async def _read_skill(self, name: str, caller: Flow[Any]) -> Skill:
        subject = f"{caller.ref}: the skill {without_credentials(name)!r}"
        if "#" in name:
            try:
                ref = parse_ref(name if name[0] not in "./~" else f"file://{name}")
                root = await self.sources.fetch(ref._replace(target=""))
            except (FlowNotFound, FlowRefError) as error:
                raise FlowDefinitionError(f"{subject} cannot be fetched: {error}") from None
            folders = [root / "skills" / ref.target, root / ref.target]
        else:
            module = modules.module_of(caller)
            defined_in = (
                module.path if module else Path(inspect.getfile(inspect.unwrap(caller.function)))
            )
            root = defined_in if defined_in.is_dir() else defined_in.parent
            folders = [root / "skills" / name]
        for folder in folders:
            if (folder / "SKILL.md").is_file():
                return read_skill(folder.name, folder, root if "#" in name else Path("/"))
        known = [one.parent.name for one in sorted(root.glob("skills/*/SKILL.md"))]
        raise FlowDefinitionError(
            f"{subject} has no SKILL.md in {folders[0]}: {suggest(folders[0].name, known)}"
        )


def default_flow(flows: dict[str, Flow[Any]], name: str) -> Flow[Any] | None:
    """Return the flow that a ref without `:flow` means: `name`, or else the only visible one."""
    visible = [flow for flow in flows.values() if not flow.hidden]
    return flows.get(name) or (visible[0] if len(visible) == 1 else None)


def _sibling_flows(caller: Flow[Any]) -> dict[str, Flow[Any]]:
    """Return the flows that are defined in the same module as `caller`."""
    module_name = caller.function.__module__
    flows = {
        name: flow for (defined_in, name), flow in defined.items() if defined_in == module_name
    }
    module = modules.module_of(caller)
    return flows | (module.flows if module else {caller.name: caller})


def _pick_flow(flows: dict[str, Flow[Any]], name: str, where: str) -> Flow[Any]:
    if name not in flows:
        raise FlowNotFound(f"{where} has no flow called {name!r}: {suggest(name, flows)}")
    return flows[name]

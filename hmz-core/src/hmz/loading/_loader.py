"""Finding the flows and skills that one run asks for."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio.to_thread

from hmz.flows import Flow, FlowDefinitionError, FlowLoadConflict, FlowNotFound, FlowRefError
from hmz.flows._definition import defined
from hmz.loading import _modules as modules
from hmz.loading._names import CatalogFlow, look_up
from hmz.loading._refs import Ref, parse_ref
from hmz.loading._skills import read_skill
from hmz.loading._sources import Sources, flow_path_at
from hmz.plugins import Services, Skill, suggest, without_credentials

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
            is_remote = parsed.kind == "remote" and not self.sources.is_fetched(parsed)
            if not fetch and (is_remote or self._unfetched(parsed, caller)):
                return None
        return self.load(ref, caller)

    async def fetch(self, ref: str, caller: Flow[Any] | None) -> Flow[Any]:
        """Do what `load` does, but fetch without blocking the event loop."""
        if (ref, caller) not in self._flows:
            if (parsed := parse_ref(ref)).kind == "remote":
                await self.sources.fetch(parsed)
            elif listed := self._unfetched(parsed, caller):
                await anyio.to_thread.run_sync(listed.fetch, abandon_on_cancel=True)
        return self.load(ref, caller)

    def load(self, ref: str, caller: Flow[Any] | None = None) -> Flow[Any]:
        """Import and return the flow that `ref` names. Blocks while fetching it.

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
        found = self._look_up(parsed, None) if parsed.kind == "name" else self.locate(parsed)
        if isinstance(found, CatalogFlow):
            version = found.version and f"@{found.version}"
            flow = parsed.flow or found.name.rpartition("/")[2]
            return f"@{found.place}/{found.name}{version}:{flow}"
        return f"{found}:{parsed.flow or found.name.removesuffix('.py')}"

    def locate(self, ref: Ref, caller: Flow[Any] | None = None) -> Path:
        """Return the file or folder that `ref` names, without importing it."""
        if ref.kind == "sibling":
            raise FlowRefError(f"':{ref.flow}' only works inside a flow: write NAME:{ref.flow}")
        if ref.kind == "name":
            found = self._look_up(ref, self._path_of(caller))
            return found.fetch() if isinstance(found, CatalogFlow) else found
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
        for ref in module.early_loads:
            try:
                self._check_early_load(parse_ref(ref), module)
            except (FlowNotFound, FlowRefError) as error:
                shown = without_credentials(str(ref))
                raise type(error)(f"{module.path} loads {shown!r}, but {error}") from None
        return module.flows

    def hold(self, flow: Flow[Any]) -> None:
        """Keep the module of a flow that another loader found from being imported again.

        A flow that no loader found gets the digest of the file that defines it.
        """
        if module := modules.module_of(flow):
            module.users.add(self)
            self._modules.add(module)
        elif not flow._source and (file := _file_of(flow)):
            flow._source = modules.source_digest([file])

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
        if caller is not None and ref.kind == "sibling":
            return _pick_flow(_sibling_flows(caller), ref.flow, caller.ref.partition(":")[0])
        if sibling := _sibling_named(ref, caller):
            return sibling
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

    def _look_up(self, ref: Ref, caller: Path | None) -> Path | CatalogFlow:
        return look_up(ref, caller, self.sources.places, self._folder)

    def _path_of(self, caller: Flow[Any] | None) -> Path | None:
        if caller is None:
            return None
        if module := modules.module_of(caller):
            return module.path
        # A flow in a helper module of a catalog's flow has that one's dependencies.
        file = _file_of(caller)
        catalogs = (place.catalog for place in self.sources.places if place.catalog)
        return file if file and any(catalog.holds(file) for catalog in catalogs) else None

    def _unfetched(self, ref: Ref, caller: Flow[Any] | None) -> CatalogFlow | None:
        """Return the flow of a catalog that `ref` names, if it has yet to be fetched."""
        if ref.kind != "name" or _sibling_named(ref, caller):
            return None
        found = self._look_up(ref, self._path_of(caller))
        return found if isinstance(found, CatalogFlow) and not found.is_fetched() else None

    def _check_early_load(self, ref: Ref, module: modules.FlowModule) -> None:
        """Raise if a name that `module` loaded at import time is missing. Nothing is fetched."""
        if ref.kind == "sibling" and ref.flow not in module.defined_names:
            raise _no_such_flow(module.defined_names, ref.flow, module.name)
        if ref.kind != "name" or (_is_bare(ref) and ref.target in module.defined_names):
            return
        found = self._look_up(ref, module.path)
        if isinstance(found, CatalogFlow):
            found = found.fetch() if found.is_fetched() else found
        if ref.flow and isinstance(found, Path):
            # Whether it imports is left to the call, which may never come or may catch the error.
            with suppress(FlowDefinitionError, FlowLoadConflict):
                other = modules.acquire(found, module)
                other.users.discard(module)
                _pick_flow(other.flows, ref.flow, other.name)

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


def _file_of(flow: Flow[Any]) -> Path | None:
    code = getattr(inspect.unwrap(flow.function), "__code__", None)
    return Path(code.co_filename) if code else None


def _is_bare(ref: Ref) -> bool:
    return ref == Ref("name", ref.target)


def _sibling_named(ref: Ref, caller: Flow[Any] | None) -> Flow[Any] | None:
    return _sibling_flows(caller).get(ref.target) if caller and _is_bare(ref) else None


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
        raise _no_such_flow(flows, name, where)
    return flows[name]


def _no_such_flow(known: Iterable[str], name: str, where: str) -> FlowNotFound:
    return FlowNotFound(f"{where} has no flow called {name!r}: {suggest(name, known)}")

"""Finding the installed plugins. One that is broken is reported, and the rest work."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import importlib_metadata
import pluggy

from hmz.flows import AgentMixin, EnvMixin
from hmz.plugins import _hookspecs
from hmz.plugins._host import hints
from hmz.plugins._services import PluginSettings
from hmz.plugins._sources import Place
from hmz.plugins._specs import (
    CommandSpec,
    DriverSpec,
    EnvExtensionSpec,
    EnvKindSpec,
    FlowSourceSpec,
)
from hmz.plugins.events import Event

GROUP = "hmz"

_HINTED_MODULES = {distribution.replace("-", "_") for distribution in hints.DISTRIBUTIONS}
_DECLARING_HOOKS: dict[str, tuple[str, tuple[type, ...]]] = {
    "hmz_drivers": ("driver", (DriverSpec,)),
    "hmz_env_kinds": ("environment", (EnvKindSpec,)),
    "hmz_env_extensions": ("environment extension", (EnvExtensionSpec,)),
    "hmz_flow_sources": ("flow source", (FlowSourceSpec, Place)),
    "hmz_commands": ("command", (CommandSpec,)),
}


@dataclass
class Plugin:
    """One entry point: what it provides, as `(what, name)`, and what is wrong with it."""

    name: str
    entry_point: importlib_metadata.EntryPoint | None = field(default=None, repr=False)
    provides: list[tuple[str, str]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    # Parsing a distribution's metadata is slow, and only listings and messages need it.
    @cached_property
    def distribution(self) -> str:
        found = self.entry_point and self.entry_point.dist
        return found.name if found else self.name

    @cached_property
    def version(self) -> str:
        found = self.entry_point and self.entry_point.dist
        return found.version if found else ""


class Plugins:
    """What is installed, by name. Of two plugins that claim a name, the first keeps it."""

    def __init__(self, settings: PluginSettings) -> None:
        self.all: list[Plugin] = []
        self.drivers: dict[str, DriverSpec] = {}
        self.env_kinds: dict[str, EnvKindSpec] = {}
        self.env_extensions: dict[str, EnvExtensionSpec] = {}
        self.flow_sources: dict[str, FlowSourceSpec | Place] = {}
        self.commands: dict[str, CommandSpec] = {}
        self.observers: list[tuple[Plugin, Callable[[Event], object]]] = []
        self._settings = settings

    @classmethod
    def installed(cls, settings: PluginSettings) -> "Plugins":
        plugins = cls(settings)
        for entry_point in sorted(importlib_metadata.entry_points(group=GROUP), key=_precedence):
            plugins._add(Plugin(entry_point.name, entry_point), entry_point.load)
        return plugins

    def register(self, module: object, name: str) -> Plugin:
        """Add a plugin that has no entry point, as a test or an embedding program may."""
        return self._add(Plugin(name), lambda: module)

    @property
    def default_env_kind(self) -> EnvKindSpec | None:
        return next((kind for kind in self.env_kinds.values() if kind.is_default), None)

    @property
    def broken(self) -> list[Plugin]:
        return [plugin for plugin in self.all if plugin.problems]

    def _add(self, plugin: Plugin, load: Callable[[], object]) -> Plugin:
        self.all.append(plugin)
        # A manager each: one that failed halfway through registering would poison a shared one.
        manager = pluggy.PluginManager(GROUP)
        manager.add_hookspecs(_hookspecs)
        try:
            manager.register(load())
            manager.check_pending()
            declared = {hook: self._declared(manager, hook) for hook in _DECLARING_HOOKS}
        except (Exception, SystemExit) as error:
            plugin.problems.append(f"{type(error).__name__}: {error}")
            return plugin
        for hook, specs in declared.items():
            self._claim(plugin, hook, specs)
        if manager.hook.hmz_event.get_hookimpls():
            plugin.provides.append(("observer", plugin.name))
            self.observers.append((plugin, lambda event: manager.hook.hmz_event(event=event)))
        return plugin

    def _declared(self, manager: pluggy.PluginManager, hook: str) -> list[Any]:
        answers = getattr(manager.hook, hook)(settings=self._settings)
        specs = [spec for answer in answers for spec in answer]
        expected = _DECLARING_HOOKS[hook][1]
        for spec in specs:
            if not isinstance(spec, expected):
                raise TypeError(f"{hook} gave {spec!r}, not a {expected[0].__name__}")
            for mixin in getattr(spec, "mixins", ()):
                if not {AgentMixin, EnvMixin}.intersection(getattr(mixin, "__bases__", ())):
                    raise TypeError(f"{mixin!r} does not name AgentMixin or EnvMixin as a base")
        return specs

    def _claim(self, plugin: Plugin, hook: str, specs: Iterable[Any]) -> None:
        what, table = _DECLARING_HOOKS[hook][0], getattr(self, hook.removeprefix("hmz_"))
        for spec in specs:
            if spec.name in table:
                owner = next(one for one in self.all if (what, spec.name) in one.provides)
                plugin.problems.append(
                    f"its {what} {spec.name!r} is ignored: {owner.distribution} has that name"
                )
            else:
                table[spec.name] = spec
                plugin.provides.append((what, spec.name))


def _precedence(entry_point: importlib_metadata.EntryPoint) -> tuple[bool, str]:
    """By module name, but a distribution that the hints name keeps its names against a newcomer."""
    return entry_point.module.partition(".")[0] not in _HINTED_MODULES, entry_point.module

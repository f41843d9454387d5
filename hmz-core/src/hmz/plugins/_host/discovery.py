"""Finding the installed plugins. A broken one is reported, and the rest still work."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import importlib_metadata
import pluggy

from hmz._utils.text import near_match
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
    ProbeSpec,
    RunObserverSpec,
    SessionHookSpec,
)
from hmz.plugins.events import Event

logger = logging.getLogger("hmz.plugins")

GROUP = "hmz"

_HINTED_MODULES = {distribution.replace("-", "_") for distribution in hints.DISTRIBUTIONS}
_DECLARING_HOOKS: dict[str, tuple[str, tuple[type, ...]]] = {
    "hmz_drivers": ("driver", (DriverSpec,)),
    "hmz_env_kinds": ("environment", (EnvKindSpec,)),
    "hmz_env_extensions": ("environment extension", (EnvExtensionSpec,)),
    "hmz_session_hooks": ("session hook", (SessionHookSpec,)),
    "hmz_flow_sources": ("flow source", (FlowSourceSpec, Place)),
    "hmz_run_observers": ("run observer", (RunObserverSpec,)),
    "hmz_commands": ("command", (CommandSpec,)),
    "hmz_probes": ("probe", (ProbeSpec,)),
}


@dataclass
class Plugin:
    """One entry point, with what it provides as `(kind, name)` pairs, and its problems."""

    name: str
    entry_point: importlib_metadata.EntryPoint | None = field(default=None, repr=False)
    provides: list[tuple[str, str]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    error: BaseException | None = field(default=None, repr=False, compare=False)
    """What loading it raised, for the log."""

    # Parsing a distribution's metadata is slow, and only listings and messages need it.
    @cached_property
    def distribution(self) -> str:
        """The name of its distribution, or its own name if it has none."""
        found = self.entry_point and self.entry_point.dist
        return found.name if found else self.name

    @cached_property
    def version(self) -> str:
        """The version of its distribution, or "" if it has none."""
        found = self.entry_point and self.entry_point.dist
        return found.version if found else ""


class Plugins:
    """What the plugins provide, by name. When two claim a name, the first keeps it.

    Attributes:
        all: Every plugin, including the broken ones.
        drivers: The results of `hmz_drivers`.
        env_kinds: The results of `hmz_env_kinds`.
        env_extensions: The results of `hmz_env_extensions`.
        session_hooks: The results of `hmz_session_hooks`.
        flow_sources: The results of `hmz_flow_sources`.
        run_observers: The results of `hmz_run_observers`.
        commands: The results of `hmz_commands`.
        probes: The results of `hmz_probes`.
        observers: Each plugin that implements `hmz_event`, with a function that calls it.
    """

    def __init__(self, settings: PluginSettings) -> None:
        self.all: list[Plugin] = []
        self.drivers: dict[str, DriverSpec] = {}
        self.env_kinds: dict[str, EnvKindSpec] = {}
        self.env_extensions: dict[str, EnvExtensionSpec] = {}
        self.session_hooks: dict[str, SessionHookSpec] = {}
        self.flow_sources: dict[str, FlowSourceSpec | Place] = {}
        self.run_observers: dict[str, RunObserverSpec] = {}
        self.commands: dict[str, CommandSpec] = {}
        self.probes: dict[str, ProbeSpec] = {}
        self.observers: list[tuple[Plugin, Callable[[Event], object]]] = []
        self._settings = settings

    @classmethod
    def installed(cls, settings: PluginSettings) -> "Plugins":
        """Load every entry point in the group "hmz"."""
        plugins = cls(settings)
        for entry_point in sorted(importlib_metadata.entry_points(group=GROUP), key=_precedence):
            plugins._add(Plugin(entry_point.name, entry_point), entry_point.load)
        return plugins

    def register(self, module: object, name: str) -> Plugin:
        """Add a plugin that has no entry point, for a test or an embedding program."""
        return self._add(Plugin(name), lambda: module)

    @property
    def default_env_kind(self) -> EnvKindSpec | None:
        """The kind of environment that opens the folder where a run starts."""
        return next((kind for kind in self.env_kinds.values() if kind.is_default), None)

    @property
    def broken(self) -> list[Plugin]:
        """The plugins that have problems."""
        return [plugin for plugin in self.all if plugin.problems]

    def isolates(self, env: str) -> bool:
        """Return True if `env`, written as `-e` takes it, is of an isolated kind."""
        kind = self.env_kinds.get(re.split("[@/]", env)[0].strip())
        return kind is not None and kind.is_isolated

    def explain_missing(
        self, kind: str, name: str, installed: Collection[str], distributions: Mapping[str, str]
    ) -> str:
        """Say why nothing of this `kind` is called `name`, and how to fix that.

        Args:
            kind: What to call it in the message, such as "driver".
            name: The name that was asked for.
            installed: The names of this kind that are installed.
            distributions: The distribution that provides each well-known name.
        """
        for plugin in self.broken:
            if plugin.name == name or plugin.distribution == distributions.get(name):
                problem = plugin.problems[0]
                return f"{plugin.distribution} is broken ({problem}): reinstall or upgrade it"
        if name in distributions:
            return f"the {kind} for {name!r} is not installed: install {distributions[name]}"
        match = near_match(name, [*installed, *distributions])
        hint = f"did you mean {match!r}? " if match else ""
        return f"no {kind} is called {name!r}: {hint}installed are {', '.join(installed) or 'none'}"

    def log_all(self) -> None:
        """Log each plugin's version and problems, for a log that was opened after discovery."""
        for plugin in self.all:
            logger.log(
                logging.WARNING if plugin.problems else logging.DEBUG,
                "%s %s: %s",
                plugin.distribution,
                plugin.version,
                "; ".join(plugin.problems) or "loaded",
                exc_info=plugin.error,
            )

    def _add(self, plugin: Plugin, load: Callable[[], object]) -> Plugin:
        self.all.append(plugin)
        # Use one manager for each plugin: a failed registration would leave a shared one corrupt.
        manager = pluggy.PluginManager(GROUP)
        manager.add_hookspecs(_hookspecs)
        try:
            manager.register(load())
            manager.check_pending()
            declared = {hook: self._declared(manager, hook) for hook in _DECLARING_HOOKS}
        except (Exception, SystemExit) as error:
            logger.warning("the plugin %s failed to load", plugin.name, exc_info=True)
            plugin.error = error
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
        kind, table = _DECLARING_HOOKS[hook][0], getattr(self, hook.removeprefix("hmz_"))
        for spec in specs:
            if spec.name in table:
                owner = next(one for one in self.all if (kind, spec.name) in one.provides)
                plugin.problems.append(
                    f"its {kind} {spec.name!r} is ignored: {owner.distribution} has that name"
                )
            else:
                table[spec.name] = spec
                plugin.provides.append((kind, spec.name))


def _precedence(entry_point: importlib_metadata.EntryPoint) -> tuple[bool, str]:
    """Sort well-known distributions first, so that another plugin cannot take their names."""
    return entry_point.module.partition(".")[0] not in _HINTED_MODULES, entry_point.module

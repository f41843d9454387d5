"""The drivers and environment extensions of one run, each created on first use."""

from collections.abc import Awaitable, Collection

from hmz.engine._agent_spec import AgentSpec
from hmz.plugins import (
    MACHINE_MIXINS,
    Driver,
    EnvExtension,
    EnvExtensionSpec,
    Services,
    Workspace,
    implementation_of,
)


class Drivers:
    """One driver for each CLI and account."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._drivers: dict[tuple[object, str, str], Driver] = {}

    def get(self, agent: AgentSpec) -> Driver:
        spec = agent.driver
        key = (spec.implementation, spec.name, agent.account)
        if key not in self._drivers:
            self._drivers[key] = implementation_of(spec.name, spec.implementation)(self._services)
        return self._drivers[key]

    def close_each(self) -> list[Awaitable[None]]:
        return [driver.aclose() for driver in self._drivers.values()]


class Extensions:
    """The installed environment extensions. A workspace's own take precedence."""

    def __init__(self, services: Services, specs: Collection[EnvExtensionSpec]) -> None:
        self._services = services
        self._specs = {mixin: spec for spec in specs for mixin in spec.mixins}
        self._extensions: dict[str, EnvExtension] = {}

    def supported_mixins(self, workspace: Workspace) -> frozenset[type]:
        if workspace.mixins is not None:
            return workspace.mixins
        return MACHINE_MIXINS.union(self._specs, workspace.extensions)

    def get(self, workspace: Workspace, mixin: type) -> EnvExtension | None:
        """Return the extension that implements `mixin` in `workspace`, if there is one."""
        if mixin in workspace.extensions:
            return workspace.extensions[mixin]
        spec = self._specs.get(mixin)
        if spec is None:
            return None
        if spec.name not in self._extensions:
            create = implementation_of(spec.name, spec.implementation)
            self._extensions[spec.name] = create(self._services)
        return self._extensions[spec.name]

    def close_each(self, *, finished: bool) -> list[Awaitable[None]]:
        return [extension.aclose(finished=finished) for extension in self._extensions.values()]

"""The session hook, which decides whose requests go through the gateway.

Every run imports this module, so it imports the server only for a session that needs it.
"""

from pydantic import BaseModel, ConfigDict

from hmz.flows import UnsupportedOperation
from hmz.plugins import (
    PlannedSession,
    Provider,
    Services,
    SessionHook,
    SessionOpening,
    SessionSetup,
)


class GatewaySettings(BaseModel):
    """The `[plugins.gateway]` table."""

    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)

    enabled: bool = False


class GatewayHook(SessionHook):
    """Points each session at the gateway, or says why it cannot and which bound holds instead."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        settings = services.settings
        self._is_enabled = (
            "gateway" in settings.tables and settings.read("gateway", GatewaySettings).enabled
        )
        self._warnings: set[str] = set()

    def connects_offline(self, setup: SessionSetup) -> bool:
        return self._is_on_for(setup)

    async def check(self, setup: SessionSetup, planned: PlannedSession) -> None:
        if self._is_on_for(setup):
            await self._find_provider(setup, planned)

    async def prepare(self, setup: SessionSetup, opening: SessionOpening) -> SessionSetup:
        if not self._is_on_for(setup):
            return setup
        provider = await self._find_provider(setup, opening)
        if provider is None:
            return setup
        return await self._route(setup, opening, provider)

    def _is_on_for(self, setup: SessionSetup) -> bool:
        return self._is_enabled or setup.hosts is not None

    async def _find_provider(self, setup: SessionSetup, planned: PlannedSession) -> Provider | None:
        """Return the session's provider, or None if its requests cannot go through the gateway."""
        agent = "@".join(filter(None, (planned.harness, planned.account)))
        try:
            if not planned.machine.can_forward_port:
                raise UnsupportedOperation("its environment cannot forward a port to hmz")
            return await planned.provider(setup)
        except UnsupportedOperation as error:
            self._warn_once(
                f"{agent} cannot use the gateway ({error}), so it keeps its keys, and each of its "
                "turns can pass a hard limit by the replies that it has in flight"
            )
            return None

    async def _route(
        self, setup: SessionSetup, opening: SessionOpening, provider: Provider
    ) -> SessionSetup:
        """Serve the session on a port of its machine, and return `setup` with that `endpoint`."""
        raise UnsupportedOperation("the gateway has no server yet")

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self.services.notify(text, "warning")

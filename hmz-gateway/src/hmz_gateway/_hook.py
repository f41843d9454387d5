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

    async def check(self, setup: SessionSetup, planned: PlannedSession) -> bool:
        if not self._is_on_for(setup):
            return False
        provider = await self._find_provider(setup, planned)
        if provider is not None:
            from hmz_gateway._routing import check_route

            await check_route(setup, provider)
        return provider is not None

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
            provider = await planned.provider(setup)
        except UnsupportedOperation as error:
            self._warn_once(
                f"{agent} cannot use the gateway ({error}), so it keeps its keys, and each of its "
                "turns can pass a hard limit by the replies that it has in flight"
            )
            return None
        if not provider.takes_output_limit:
            self._warn_once(
                f"{agent} keeps its login, and its provider takes no output limit. Each request "
                "is admitted and counted at API prices, but a hard limit can be passed by the "
                "replies that are in flight when it is reached"
            )
        elif provider.api_key is None:
            self._warn_once(
                f"{agent} has no API key to hide, and keeps any login. Its use is counted at API "
                "prices, and hard limits hold"
            )
        return provider

    async def _route(
        self, setup: SessionSetup, opening: SessionOpening, provider: Provider
    ) -> SessionSetup:
        """Serve the session on a port of its machine, and return `setup` with that `endpoint`."""
        from hmz_gateway._routing import route

        return await route(self.services, setup, opening, provider)

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            self.services.notify(text, "warning")

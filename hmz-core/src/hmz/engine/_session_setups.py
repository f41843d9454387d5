"""Completing a conversation's setup: the plugins' session hooks, then its tools and programs."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from urllib.parse import urlsplit

from hmz.engine._agent_spec import AgentSpec
from hmz.engine._config import EngineConfig
from hmz.engine._meters import BilledTurn, SessionMeter
from hmz.engine._network import NetworkFence
from hmz.engine._reporter import Reporter
from hmz.engine._toolbox import Toolbox, Toolboxes, ToolCaller
from hmz.flows import CapabilityMissing, McpServer, ToolsAgentMixin
from hmz.plugins import (
    DriverSpec,
    Services,
    SessionHook,
    SessionHookSpec,
    SessionOpening,
    SessionSetup,
    implementation_of,
)


class SessionSetups:
    """Holds one run's session hooks and toolboxes.

    Args:
        hide: Keeps some values out of the run's events and log, given their owner and their names.
        new_meter: Takes an agent, and a function that returns its session's turn.
    """

    def __init__(
        self,
        services: Services,
        specs: Collection[SessionHookSpec],
        hide: Callable[[str, Mapping[str, str]], None],
        config: EngineConfig,
        reporter: Reporter,
        new_meter: Callable[[AgentSpec, Callable[[], BilledTurn | None]], SessionMeter],
    ) -> None:
        self.new_meter = new_meter
        self.hooks: list[SessionHook] = [
            implementation_of(spec.name, spec.implementation)(services)
            for spec in sorted(specs, key=lambda spec: (spec.order, spec.name))
        ]
        self.network = NetworkFence(self.hooks, config, reporter)
        self._toolboxes = Toolboxes(services)
        self._hide = hide

    def hide_secrets(self, servers: Mapping[str, McpServer]) -> None:
        """Keep these servers' secrets out of the run's later events and its log."""
        for name, server in servers.items():
            self._hide(name, _secrets_of(server))

    async def complete(
        self,
        setup: SessionSetup,
        opening: SessionOpening,
        driver: DriverSpec,
        turn: Callable[[], ToolCaller | None],
    ) -> tuple[SessionSetup, Toolbox | None]:
        """Return the driver's setup, and the toolbox that is held until the conversation closes.

        Raises:
            CapabilityMissing: The CLI or the machine cannot take what the setup has.
            HarnessSandboxed: The session needs a network fence, and cannot have one.
        """
        setup = await self.network.cut_off(setup, opening)
        for hook in self.hooks:
            setup = await hook.prepare(setup, opening)
        await self.network.check_model(setup, opening, driver)
        role = opening.role.name
        if (setup.tools or setup.mcp_servers) and ToolsAgentMixin not in driver.mixins:
            raise CapabilityMissing(
                f"a plugin gave {role!r} tools, which {driver.name} cannot take"
            )
        self.hide_secrets(setup.mcp_servers)
        if not (setup.tools or setup.clis):
            return setup, None
        if not opening.machine.can_forward:
            raise cannot_forward(role)
        toolbox = await self._toolboxes.take(setup, opening.machine, turn)
        opening.at_close(partial(self._toolboxes.give_back, toolbox))
        return toolbox.added_to(setup), toolbox


def cannot_forward(role: str) -> CapabilityMissing:
    return CapabilityMissing(
        f"{role!r} has _tools or _clis, but its environment has no channel back to hmz: "
        "use another, or update the plugin that provides it"
    )


def _secrets_of(server: McpServer) -> dict[str, str]:
    # A server may quote a token without the "Bearer" in front of it.
    tokens = {f"{name} token": value.rpartition(" ")[2] for name, value in server.headers.items()}
    url = urlsplit(server.url)
    in_url = {"url query": url.query, "url password": url.password or ""}
    return {**in_url, **tokens, **server.headers, **server.variables}

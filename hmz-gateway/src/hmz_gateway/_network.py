"""Connecting a session that has a network of its own to its model and its allowed hosts."""

import asyncio
import os
from collections.abc import Hashable
from dataclasses import replace

from hmz.plugins import ForwardedPort, Host, Services, SessionHook, SessionOpening, SessionSetup

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


class NetworkHook(SessionHook):
    """Holds the proxies. Sessions with the same hosts share a port, and so may share a CLI."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._ports: dict[Hashable, ForwardedPort] = {}
        self._lock = asyncio.Lock()

    async def prepare(self, setup: SessionSetup, opening: SessionOpening) -> SessionSetup:
        """Return `setup` with ports open for its endpoint, its local hosts and a proxy."""
        if setup.fence.ports is None:
            return setup
        hosts = setup.hosts or ()
        if setup.endpoint is not None:
            hosts += (Host.of_url(setup.endpoint.base_url),)
        # The proxy runs in hmz, whose loopback may be another machine's than the agent's.
        remote = [host for host in hosts if not host.is_local]
        proxy = await self._proxy_port(remote, setup, opening)
        ports = {proxy, *(port for host in hosts if host.is_local for port in host.ports)}
        return replace(
            setup,
            fence=replace(setup.fence, ports=tuple(sorted({*ports, *setup.fence.ports}))),
            variables={**setup.variables, **_proxy_variables(proxy)},
        )

    async def aclose(self) -> None:
        for port in self._ports.values():
            await port.aclose()

    async def _proxy_port(
        self, hosts: list[Host], setup: SessionSetup, opening: SessionOpening
    ) -> int:
        # Imported here, because every run loads this module and few need a proxy.
        from hmz_gateway._host_proxy import HostProxy
        from hmz_gateway._host_routes import Routes

        routes = Routes.of(hosts, os.environ, setup.variables)
        key = opening.machine, opening.role.name, routes
        async with self._lock:
            if key not in self._ports or not self._ports[key].is_open:
                proxy = HostProxy(routes, opening.host_refused)
                self._ports[key] = await opening.machine.forward_port(
                    lambda client: self.services.spawn(proxy.serve(client)), fenced_only=True
                )
            return self._ports[key].port


def _proxy_variables(port: int) -> dict[str, str]:
    variables = dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{port}")
    variables["no_proxy"] = "localhost,127.0.0.1,::1"
    # Programs differ in which spelling they read.
    return variables | {name.upper(): value for name, value in variables.items()}

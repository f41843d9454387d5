"""Starting a session's gateway, and changing the session's setup to use it."""

import os
from dataclasses import replace

from hmz.flows import PermissionKind
from hmz.plugins import Provider, Services, SessionOpening, SessionSetup
from hmz_gateway._keys import key_variables
from hmz_gateway._session_gateway import SessionGateway
from hmz_gateway._upstream import Upstream


async def check_route(setup: SessionSetup, provider: Provider) -> None:
    """Raise `InputError` if the provider's URL, or a proxy or CA setting, cannot be used."""
    await _upstream(setup, provider).aclose()


async def route(
    services: Services, setup: SessionSetup, opening: SessionOpening, provider: Provider
) -> SessionSetup:
    """Return `setup` with an endpoint that lasts until the conversation closes, and no keys."""
    if provider.api_key:
        # A key read from a file may end in a newline, which is not in what is sent or quoted back.
        provider = replace(provider, api_key=provider.api_key.strip())
    gateway = SessionGateway(
        services,
        provider,
        _upstream(setup, provider),
        opening.start_metering(),
        is_offline=setup.fence.permission.online is PermissionKind.NONE,
    )
    opening.at_close(gateway.aclose)
    port = await opening.machine.forward_port(gateway.accept)
    opening.at_close(port.aclose)
    variables = {**opening.machine.variables, **setup.variables}
    keys = key_variables(variables, provider.api_key, opening.harness)
    return replace(
        setup, endpoint=gateway.endpoint(port.port), unset_variables=setup.unset_variables | keys
    )


def _upstream(setup: SessionSetup, provider: Provider) -> Upstream:
    # Requests leave from this machine, wherever the agent runs.
    return Upstream(provider.base_url, {**os.environ, **setup.variables, **provider.variables})

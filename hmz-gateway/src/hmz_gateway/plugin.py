"""Registers the gateway's session hooks. Every run has them, since one role can turn it on."""

from hmz.plugins import SessionHookSpec, hookimpl

# After other hooks, whose variables can change the provider or hold a key.
_ORDER = 100


@hookimpl
def hmz_session_hooks() -> list[SessionHookSpec]:
    implementation = "hmz_gateway._hook:GatewayHook"
    network = "hmz_gateway._network:NetworkHook"
    return [
        SessionHookSpec(name="gateway", implementation=implementation, order=_ORDER),
        SessionHookSpec(name="gateway-network", implementation=network, order=_ORDER + 1),
    ]

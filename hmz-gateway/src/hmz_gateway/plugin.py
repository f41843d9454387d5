"""Registers the gateway's session hook. Every run has it, since one role can turn it on."""

from hmz.plugins import SessionHookSpec, hookimpl

# After other hooks, whose variables can change the provider or hold a key.
_ORDER = 100


@hookimpl
def hmz_session_hooks() -> list[SessionHookSpec]:
    implementation = "hmz_gateway._hook:GatewayHook"
    return [SessionHookSpec(name="gateway", implementation=implementation, order=_ORDER)]

"""JSON-RPC with a process that is started only to be asked something."""

from typing import NoReturn

from hmz.plugins import Json, JsonRpc, Process, RpcError, Services


def rpc_client(process: Process, services: Services, name: str) -> JsonRpc:
    """Return a connection that ignores the process's notifications, and refuses its requests."""
    return JsonRpc(
        process,
        services,
        name=name,
        on_notification=lambda method, params: None,
        on_request=_refuse,
        on_end=lambda failure: None,
    )


async def _refuse(method: str, params: Json) -> NoReturn:
    raise RpcError(f"hmz does not serve {method}", code=RpcError.METHOD_NOT_FOUND)

"""JSON-RPC in both directions, over JSON lines."""

import itertools
from collections.abc import Awaitable, Callable
from typing import Any

from hmz.flows.errors import HarnessUnrecoverable
from hmz.plugins._driver_kit.json_lines import JsonLines
from hmz.plugins._drivers import Json
from hmz.plugins._processes import Process
from hmz.plugins._services import Services


class RpcError(HarnessUnrecoverable):
    """An error reply. Raise one from `on_request` to send one."""

    METHOD_NOT_FOUND = -32601
    INTERNAL = -32603

    def __init__(self, message: str, *, code: int = INTERNAL, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class JsonRpc:
    """A peer that owns its process.

    `on_notification` is called in order and must not block. Each request from the other side is
    put to `on_request` in a task of its own, and is always answered.
    """

    def __init__(
        self,
        process: Process,
        services: Services,
        *,
        name: str,
        on_notification: Callable[[str, Json], None],
        on_request: Callable[[str, Json], Awaitable[Any]],
        on_end: Callable[[Exception], None],
    ) -> None:
        self._services = services
        self._on_notification = on_notification
        self._on_request = on_request
        self._ids = itertools.count(1)
        self.lines = JsonLines(
            process, services, name=name, on_message=self._receive, on_end=on_end
        )

    async def call(self, method: str, params: Json) -> Any:
        """The result of a request. Raises `RpcError`, or why the process ended."""
        id = next(self._ids)
        message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        reply = await self.lines.request(id, message)
        if (error := reply.get("error")) is not None:
            code = error.get("code", RpcError.INTERNAL)
            raise RpcError(str(error.get("message")), code=code, data=error.get("data"))
        return reply.get("result")

    def notify(self, method: str, params: Json) -> None:
        self.lines.send({"jsonrpc": "2.0", "method": method, "params": params})

    async def aclose(self, grace: float = 2.0) -> None:
        await self.lines.aclose(grace)

    def _receive(self, message: Json) -> None:
        method, params = message.get("method"), message.get("params") or {}
        if method is None:
            if isinstance(id := message.get("id"), int):
                self.lines.settle(id, message)
        elif "id" in message:
            self._services.spawn(self._answer(message["id"], method, params))
        else:
            self._on_notification(method, params)

    async def _answer(self, id: object, method: str, params: Json) -> None:
        outcome: Json = {"error": {"code": RpcError.INTERNAL, "message": "the client failed"}}
        try:
            outcome = {"result": await self._on_request(method, params)}
        except RpcError as error:
            outcome = {"error": {"code": error.code, "message": str(error)}}
        finally:
            self.lines.send({"jsonrpc": "2.0", "id": id, **outcome})

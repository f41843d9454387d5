"""JSON-RPC in both directions, over JSON lines."""

import itertools
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from hmz.flows.errors import HarnessUnrecoverable
from hmz.plugins._driver_kit.json_lines import JsonLines
from hmz.plugins._driver_kit.messages import WireMessage
from hmz.plugins._drivers import Json
from hmz.plugins._processes import Process
from hmz.plugins._services import Services

logger = logging.getLogger("hmz.wire")


class RpcError(HarnessUnrecoverable):
    """A JSON-RPC error reply. `JsonRpc.call` raises it; raise it in `on_request` to send one."""

    METHOD_NOT_FOUND = -32601
    INTERNAL = -32603

    def __init__(self, message: str, *, code: int = INTERNAL, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class _ErrorReply(WireMessage):
    message: str
    code: int = RpcError.INTERNAL
    data: Any = None


class JsonRpc:
    """Own a process, and speak JSON-RPC with it in both directions, over `JsonLines`.

    Args:
        process: The CLI's process, which this object ends.
        services: The run's services.
        name: The CLI's name, for the log and for error messages.
        on_notification: Called with each notification's method and params, in order. It must not
            block.
        on_request: Called with each request's method and params, in a task of its own. What it
            returns is the result. If it raises, the CLI gets an error reply.
        on_end: Called once, with the reason, when no more messages can come.
        length_headers: Put a `Content-Length` header before each message, as the Language Server
            Protocol does, in place of a newline after it.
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
        length_headers: bool = False,
    ) -> None:
        self._services = services
        self._name = name
        self._on_notification = on_notification
        self._on_request = on_request
        self._ids = itertools.count(1)
        self.lines = JsonLines(
            process,
            services,
            name=name,
            on_message=self._receive,
            on_end=on_end,
            length_headers=length_headers,
        )
        """The transport, which has the process's `failure` and `stderr`."""

    async def call(self, method: str, params: Json) -> Any:
        """Send a request, and return its result.

        Raises:
            RpcError: The reply is an error.
            UnreadableMessage: The reply is an error that cannot be parsed.
            Exception: `lines.failure`, if the process ends first.
        """
        id = next(self._ids)
        message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
        reply = await self.lines.request(id, message)
        if reply.get("error") is not None:
            error = _ErrorReply.parse(reply["error"], cli=self._name, what="error")
            raise RpcError(error.message, code=error.code, data=error.data)
        return reply.get("result")

    def notify(self, method: str, params: Json) -> None:
        """Send a notification, without waiting."""
        self.lines.send({"jsonrpc": "2.0", "method": method, "params": params})

    async def aclose(self, grace: float = 2.0) -> None:
        """Close stdin, wait `grace` seconds for an exit, then end the process and its children."""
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
        except Exception:
            logger.exception("cannot answer %s's %s request", self._name, method)
            raise
        finally:
            self.lines.send({"jsonrpc": "2.0", "id": id, **outcome})

"""A small MCP server: it lists tools and calls them, over a stream of JSON lines."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Sequence

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream
from anyio.streams.buffered import BufferedByteReceiveStream

from hmz.flows._tools import TOOL_SERVER, Tool
from hmz.plugins import limits
from hmz.plugins._driver_kit.failures import suppress_and_log
from hmz.plugins._drivers import Json
from hmz.plugins._processes import STREAM_GONE
from hmz.plugins._tool_results import ToolResult

logger = logging.getLogger("hmz.wire")

# Newest first. They do not differ in what this server uses.
_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_PARSE_ERROR, _METHOD_NOT_FOUND, _INVALID_PARAMS = -32700, -32601, -32602


async def serve_mcp(
    incoming: ByteReceiveStream,
    outgoing: ByteSendStream,
    tools: Sequence[Tool],
    call: Callable[[str, Json], Awaitable[ToolResult]],
) -> None:
    """Serve one client until it disconnects, which cancels the calls that are still running.

    Args:
        incoming: What the client sends.
        outgoing: Where to reply.
        tools: The tools to list.
        call: Runs a tool, given its name and arguments. Several calls may run at once.
    """
    await _Server(outgoing, tools, call).run(BufferedByteReceiveStream(incoming))


class _Server:
    def __init__(
        self,
        outgoing: ByteSendStream,
        tools: Sequence[Tool],
        call: Callable[[str, Json], Awaitable[ToolResult]],
    ) -> None:
        self._outgoing = outgoing
        self._tools = tools
        self._call = call
        self._requests: dict[asyncio.Task[None], object] = {}
        self._send_lock = asyncio.Lock()

    async def run(self, incoming: BufferedByteReceiveStream) -> None:
        ended = (anyio.IncompleteRead, anyio.DelimiterNotFound, *STREAM_GONE)
        try:
            with suppress_and_log(logger, "serving MCP", *ended):
                while True:
                    line = await incoming.receive_until(b"\n", limits.PROTOCOL_LINE_BYTES)
                    await self._receive(line.decode(errors="replace"))
        finally:
            for task in self._requests:
                task.cancel()

    async def _receive(self, line: str) -> None:
        logger.debug("mcp < %s", line)
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            await self._reply(None, _error(_PARSE_ERROR, "the line is not JSON"))
            return
        match message:
            case {"id": id, "method": _}:
                task = asyncio.create_task(self._answer(id, message))
                self._requests[task] = id
                task.add_done_callback(self._requests.pop)
            case {"method": "notifications/cancelled", "params": {"requestId": cancelled}}:
                for task, id in self._requests.items():
                    if id == cancelled:
                        task.cancel()

    async def _answer(self, id: object, request: Json) -> None:
        await self._reply(id, await self._outcome(request["method"], request.get("params")))

    async def _outcome(self, method: object, params: object) -> Json:
        match method, params:
            case "initialize", {"protocolVersion": wanted}:
                result: Json = {
                    "protocolVersion": wanted if wanted in _VERSIONS else _VERSIONS[0],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": TOOL_SERVER, "version": "1"},
                }
                return {"result": result}
            case "ping", _:
                return {"result": {}}
            case "tools/list", _:
                return {"result": {"tools": [_describe(tool) for tool in self._tools]}}
            case "tools/call", {"name": str(name), **rest} if isinstance(
                arguments := rest.get("arguments") or {}, dict
            ):
                text, failed = await self._call(name, arguments)
                return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}
            case "initialize" | "tools/call", _:
                return _error(_INVALID_PARAMS, f"the params of {method} are not valid")
        return _error(_METHOD_NOT_FOUND, f"hmz does not serve {method}")

    async def _reply(self, id: object, outcome: Json) -> None:
        line = json.dumps({"jsonrpc": "2.0", "id": id, **outcome})
        logger.debug("mcp > %s", line)
        with suppress_and_log(logger, "replying over MCP", *STREAM_GONE):
            async with self._send_lock:
                await self._outgoing.send(f"{line}\n".encode())


def _describe(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.about, "inputSchema": tool.input_schema}


def _error(code: int, message: str) -> Json:
    return {"error": {"code": code, "message": message}}

"""One pi or omp process: its commands, its dialogs, and the events that it passes to a turn."""

import asyncio
import base64
import itertools
import json
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from hmz.flows.errors import HarnessKilled, HarnessMissing, ModelUnavailable
from hmz.plugins import (
    TURN_STOPPED,
    Json,
    JsonLines,
    Process,
    Services,
    Waiter,
    failure_for_mcp_server,
    failure_to_start,
    limits,
)
from hmz_driver_pi._messages import State, failure_for_command

if TYPE_CHECKING:
    from hmz_driver_pi._turn import Turn

_DIALOGS = ("select", "confirm", "input", "editor")
_UNKNOWN_MODEL = re.compile(r'Model "[^"]*" not found|Unknown provider')


class Cli:
    def __init__(self, name: str, process: Process, services: Services) -> None:
        self.name = name
        self.turn: Turn | None = None
        self.notification = ""
        """The last text that an extension showed."""
        self.waiter = Waiter(lambda: self.lines.failure)
        self._process = process
        self._services = services
        self._ids = itertools.count(1)
        self._chunks: list[bytes] = []
        self._loaded: Json | None = None
        self.lines: JsonLines = JsonLines(
            process, services, name=name, on_message=self._receive, on_end=self._wake
        )

    async def start(self, servers: Collection[str]) -> State:
        """Wait until the CLI is ready, with hmz's extension and the role's MCP servers."""
        try:
            async with asyncio.timeout(limits.MCP_START_SECONDS if servers else None):
                state = State.parse(await self.call("get_state"), cli=self.name, what="state")
                if self._loaded is None:
                    raise HarnessMissing(
                        f"{self.name} did not load hmz's extension: {self.lines.stderr}"
                    )
                await (self._start_pi(servers) if self.name == "pi" else self._start_omp())
        except TimeoutError:
            raise failure_for_mcp_server(self.name, "' or '".join(servers), "timed out") from None
        except HarnessKilled as ending:
            if _UNKNOWN_MODEL.search(self.lines.stderr):
                raise ModelUnavailable(
                    f"{self.name}: {self.lines.stderr.splitlines()[0]}"
                ) from None
            raise await failure_to_start(self._process, ending) from None
        if failed := self._loaded.get("failed"):
            raise failure_for_mcp_server(self.name, failed["name"], failed["reason"])
        return state

    async def call(self, command: str, **fields: object) -> Any:
        """Send a command, and return its response's data."""
        id = str(next(self._ids))
        response = await self.lines.request(id, {"type": command, "id": id, **fields})
        if not response.get("success"):
            raise failure_for_command(self.name, response.get("error"))
        return response.get("data")

    async def _start_pi(self, servers: Collection[str]) -> None:
        if servers:
            # This command waits for every server, and is the only way to learn of their state.
            await self.call("prompt", message="/mcp")
        for name in servers:
            state = re.search(rf"^{re.escape(name)}: (.*(\n .*)*)", self.notification, re.MULTILINE)
            if not (state and state[1].startswith("connected")):
                raise failure_for_mcp_server(self.name, name, state and state[1])

    async def _start_omp(self) -> None:
        # Version 1 shortens a message of over 1 MiB, so a hook would see only part of a command.
        await self.call("negotiate_protocol", protocolVersion=2)
        await self.call("set_subagent_subscription", level="events")

    def _wake(self, _: object = None) -> None:
        self.waiter.wake()

    def _receive(self, message: Json) -> None:
        match message:
            case {"type": "rpc_chunk", "data": data, "index": index, "count": count}:
                self._chunks.append(base64.b64decode(data))
                if index + 1 == count:
                    whole, self._chunks = b"".join(self._chunks), []
                    self._receive(json.loads(whole))
            case {"type": "extension_ui_request", "method": method} if method in _DIALOGS:
                self._services.spawn(self._answer(message, self.turn))
            case {"type": "extension_ui_request", "statusKey": "hmz", "statusText": text}:
                if (status := json.loads(text))["kind"] == "loaded":
                    self._loaded = status
                elif self.turn:
                    self.turn.receive({**status, "type": "hmz_response"})
            case _:
                if message.get("type") == "response":
                    self.lines.settle(message.get("id"), message)
                elif message.get("method") == "notify":
                    self.notification = message["message"]
                if self.turn:
                    self.turn.receive(message)
        self._wake()

    async def _answer(self, dialog: Json, turn: "Turn | None") -> None:
        reply: Json = {"cancelled": True}
        try:
            if dialog.get("title") == "hmz":
                request = json.loads(dialog["placeholder"])
                reply = {"value": json.dumps(await turn.decide(request) if turn else TURN_STOPPED)}
            elif turn:
                reply = await turn.answer_dialog(dialog)
        finally:
            self.lines.send({"type": "extension_ui_response", "id": dialog["id"], **reply})

"""Assembling tool calls from ACP's partial updates."""

import asyncio
import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from types import MappingProxyType

from hmz.plugins import Json, Services, TurnListener

_SHELLS = ("bash", "sh", "zsh")
_NO_SERVERS: Mapping[str, str] = MappingProxyType({})


class ToolCall:
    """The merged updates for one call. Its title changes as it runs, so the first is kept."""

    def __init__(self, id: str, servers: Mapping[str, str] = _NO_SERVERS) -> None:
        self.id = id
        self.decision: asyncio.Task[str | None] | None = None
        """The task that asks the tool hook. It starts when the call is reported."""
        self._servers = servers
        self._first_title = ""
        self._fields: Json = {}

    def merge(self, update: Json) -> None:
        self._first_title = self._first_title or update.get("title") or ""
        self._fields |= {key: value for key, value in update.items() if value}
        if "rawInput" not in self._fields and update.get("status") not in ("completed", "failed"):
            # Some CLIs stream the arguments as the call's text.
            with suppress(ValueError):
                if isinstance(arguments := json.loads(_text_of(update)), dict) and arguments:
                    self._fields["rawInput"] = arguments

    @property
    def has_input(self) -> bool:
        return "rawInput" in self._fields

    @property
    def name(self) -> str:
        if self._command is not None:
            return "Bash"
        name_in_meta = self._fields.get("_meta", {}).get("toolName")
        name = str(name_in_meta or self._first_title or self._fields.get("kind", "tool"))
        if prefix := max(filter(name.startswith, self._servers), key=len, default=None):
            return f"mcp__{self._servers[prefix]}__{name.removeprefix(prefix)}"
        return name

    @property
    def input(self) -> Json:
        command = self._command
        return self._arguments if command is None else self._arguments | {"command": command}

    @property
    def _arguments(self) -> Json:
        raw = self._fields.get("rawInput", {})
        return raw if isinstance(raw, dict) else {"input": raw}

    @property
    def _command(self) -> str | None:
        if self._fields.get("kind") != "execute":
            return None
        match self._arguments.get("command") or self._arguments.get("cmd"):
            case str(line):
                return line
            case [str(shell), "-c" | "-lc", str(line)] if shell.rpartition("/")[2] in _SHELLS:
                return line
            case [*argv]:
                return shlex.join(map(str, argv))
        return None if self._arguments else self._fields.get("title")


class ToolCalls:
    """The tool calls of one turn. Each is reported, and passed to the tool hook, once.

    Args:
        servers: The names of the session's MCP servers, by the prefix of their tools' names.
    """

    def __init__(
        self, listener: TurnListener, services: Services, servers: Mapping[str, str] = _NO_SERVERS
    ) -> None:
        self._servers = servers
        self._listener = listener
        self._services = services
        self._running: dict[str, ToolCall] = {}
        self._decisions: set[asyncio.Task[str | None]] = set()
        self._finished: set[str] = set()

    @property
    def is_running(self) -> bool:
        """Whether a call has begun and not finished."""
        return bool(self._running)

    def has_input(self, id: str) -> bool:
        return id in self._running and self._running[id].has_input

    def update(self, update: Json) -> None:
        # Ignore a late update to a finished call, but not a new call: some providers reuse ids.
        if update["sessionUpdate"] != "tool_call" and update.get("toolCallId") in self._finished:
            return
        call, status = self._merge(update), update.get("status")
        if status == "in_progress" and call.has_input:
            self._announce(call)
        elif status in ("completed", "failed"):
            self._announce(call)
            self._finish(call, _text_of(update) or _raw_output_of(update), _has_failed(update))

    async def check(self, update: Json) -> tuple[ToolCall, str | None]:
        """Return the call that the CLI is asking about, and the reason to refuse it, if any."""
        call = self._merge(update)
        return call, await self._announce(call)

    async def wait_for_hooks(self) -> None:
        """Wait for the hooks of the calls that the CLI ran without asking."""
        if self._decisions:
            await asyncio.wait(self._decisions)

    def finish_all(self) -> None:
        """Report as failed every call that the CLI never finished."""
        for call in list(self._running.values()):
            if call.decision is not None:
                self._finish(call, "", failed=True)

    def _merge(self, update: Json) -> ToolCall:
        id = str(update.get("toolCallId"))
        self._finished.discard(id)
        call = self._running.setdefault(id, ToolCall(id, self._servers))
        call.merge(update)
        return call

    def _announce(self, call: ToolCall) -> asyncio.Task[str | None]:
        if call.decision is None:
            self._listener.tool_called(call.id, call.name, call.input)
            call.decision = self._services.spawn(self._listener.before_tool(call.name, call.input))
            self._decisions.add(call.decision)
            call.decision.add_done_callback(self._decisions.discard)
        return call.decision

    def _finish(self, call: ToolCall, output: str, failed: bool) -> None:
        del self._running[call.id]
        self._finished.add(call.id)
        decision = call.decision
        if failed and decision and decision.done() and not decision.cancelled():
            # Qwen reports any refusal as cancelled by the user.
            output = decision.result() or output
        self._listener.tool_finished(call.id, output, failed=failed)


def _has_failed(update: Json) -> bool:
    """Qwen and opencode call a command completed if it ran. One that was killed has no status."""
    match update.get("rawOutput"):
        case {"exitCode": status} | {"metadata": {"exit": status}} if status != 0:
            return True
    return update.get("status") == "failed"


def _text_of(update: Json) -> str:
    blocks = [block.get("content") or {} for block in update.get("content") or ()]
    return "\n".join(block["text"] for block in blocks if block.get("text"))


def _raw_output_of(update: Json) -> str:
    output = update.get("rawOutput") or ""
    return output if isinstance(output, str) else json.dumps(output)

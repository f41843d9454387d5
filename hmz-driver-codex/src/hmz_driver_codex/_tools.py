"""Converting Codex's items into the tool calls that hooks and transcripts see."""

import json
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from hmz.plugins import Json

_INPUT_FIELDS = {
    "collabAgentToolCall": ("prompt",),
    "imageGeneration": ("revisedPrompt",),
    "imageView": ("path",),
    "webSearch": ("query",),
}


class ToolCall(NamedTuple):
    tool: str
    input: Json


def tool_call_of(item: Json) -> ToolCall | None:
    """Return the tool call that `item` describes, or None if it is not one."""
    match item:
        case {"type": "commandExecution", "command": command}:
            return shell_call(command)
        case {"type": "fileChange", "changes": changes}:
            return ToolCall("apply_patch", {"changes": changes})
        case {"type": "mcpToolCall", "server": server, "tool": tool}:
            return ToolCall(f"mcp__{server}__{tool}", as_input(item.get("arguments")))
        case {"type": kind} if kind in _INPUT_FIELDS:
            details = {key: item[key] for key in _INPUT_FIELDS[kind] if item.get(key)}
            return ToolCall(str(item.get("tool", kind)), details)
    return None


def shell_call(command: str) -> ToolCall:
    """Return a `Bash` call, unwrapping the command from Codex's `/bin/bash -lc 'LINE'`."""
    with suppress(ValueError):
        match shlex.split(command):
            case [_, "-lc" | "-c", line]:
                command = line
    return ToolCall("Bash", {"command": command})


def with_server_name(tool: str, servers: Iterable[str]) -> str:
    """Return the name that a hook gave for `tool`, with the dashes of its MCP server restored."""
    for server in servers:
        if tool.startswith(prefix := f"mcp__{server.replace('-', '_')}__"):
            return f"mcp__{server}__{tool.removeprefix(prefix)}"
    return tool


def as_input(arguments: object) -> Json:
    if isinstance(arguments, dict):
        return arguments
    return {} if arguments is None else {"input": arguments}


def output_of(item: Json) -> str:
    match item:
        case {"aggregatedOutput": str(text)} | {"error": {"message": str(text)}}:
            return text
        case {"result": {"content": list(parts)}}:
            return "\n".join(part.get("text") or json.dumps(part) for part in parts)
    return ""


def has_failed(item: Json) -> bool:
    return item.get("status") in ("failed", "declined") or bool(item.get("exitCode"))

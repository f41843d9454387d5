"""`ModelRequest`, which reads a request the same way in every API format."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from hmz_testkit.model._script import Json, Step, last_script


@dataclass(frozen=True)
class ModelRequest:
    """One request from a CLI to the model.

    Attributes:
        path: The URL's path, without its query.
        body: The JSON body.
        headers: The headers, with names in lower case.
        at: When it arrived, as a Unix time.
    """

    path: str
    body: Json = field(repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    at: float = field(default_factory=time.time)

    @property
    def model(self) -> str:
        """The name of the model that was requested."""
        in_path = self.path.partition("/models/")[2].partition(":")[0]
        return str(self.body.get("model", in_path))

    @property
    def streams(self) -> bool:
        """Whether the reply was requested as server-sent events."""
        return bool(self.body.get("stream")) or self.path.endswith(":streamGenerateContent")

    @property
    def output_limit(self) -> int | None:
        """The most output tokens that the reply may have, if the request says."""
        names = ("max_completion_tokens", "max_output_tokens", "max_tokens")
        limits = (self.body.get(name) for name in names)
        return next(filter(None, limits), None)

    @property
    def tools(self) -> list[str]:
        """The names of the tools offered. A CLI's own requests, as for a title, offer none."""
        groups = [group for part in (self.body, *_items(self)) for group in part.get("tools") or []]
        members = [one.get("tools", one.get("functionDeclarations", [one])) for one in groups]
        tools = [tool.get("function", tool) for group in members for tool in group]
        names = [tool["name"] for tool in tools if "name" in tool]
        # Grok takes a title as the argument of a tool.
        return [] if names == ["session_title"] else names

    @property
    def prompts(self) -> list[str]:
        """The text of every user message, oldest first, including those that the CLI added."""
        messages = [item for item in _items(self) if item.get("role") == "user"]
        return [part["text"] for item in messages for part in _parts(item) if part.get("text")]

    def mentions(self, text: str) -> bool:
        """Return True if `text` is anywhere in the body: instructions, history or tool results."""
        return any(text in string for string in _strings(self.body))


def script_progress(request: ModelRequest) -> tuple[str, int]:
    """Return the current script, and the number of tool results that follow it."""
    script, done = "", 0
    for item in _items(request):
        role, parts = item.get("role"), _parts(item)
        if role == "tool" or item.get("type", "").endswith("_call_output"):
            done += 1
        elif role == "assistant" and not item.get("tool_calls"):
            if parts and all(part.get("type") != "tool_use" for part in parts):
                script, done = "", 0
        elif role == "user":
            done += sum(part.get("type") == "tool_result" for part in parts)
            for part in parts:
                if found := last_script(part.get("text") or ""):
                    script, done = found, 0
    return script, done


def fill_in(step: Step, request: ModelRequest) -> None:
    """Replace each tool argument `<<PATTERN>>` with the pattern's last match in the request."""
    for name, value in step.arguments.items():
        if isinstance(value, str) and (pattern := re.fullmatch(r"<<(.+)>>", value)):
            texts = _strings(_items(request))
            found = [match[0] for text in texts for match in re.finditer(pattern[1], text)]
            step.arguments[name] = found[-1] if found else value


def goal_verdict(request: ModelRequest) -> Step | None:
    """Return the reply to Claude Code's /goal judge, or None for any other request.

    The goal is met unless the agent's last message contains UNMET or IMPOSSIBLE.
    """
    output_format = (request.body.get("output_config") or {}).get("format") or {}
    if "impossible" not in output_format.get("schema", {}).get("properties", {}):
        return None
    last = json.dumps([item for item in _items(request) if item.get("role") == "assistant"][-1:])
    impossible = "IMPOSSIBLE" in last
    verdict = {"ok": not impossible and "UNMET" not in last, "impossible": impossible}
    return Step(text=json.dumps({"parts": [], "failing": "none", "reason": "scripted", **verdict}))


def compaction(request: ModelRequest) -> Step | None:
    """Return the reply if Codex asks OpenAI to compact its history, or else None."""
    is_asked = any(item.get("type") == "compaction_trigger" for item in _items(request))
    return Step(is_compaction=True) if is_asked else None


def _from_gemini(content: Json) -> Json:
    """Return one of Gemini's messages in Anthropic's shape."""
    types = {"functionCall": "tool_use", "functionResponse": "tool_result"}
    parts = [
        next(({"type": types[key]} for key in part if key in types), part)
        for part in content.get("parts", ())
    ]
    return {"role": "assistant" if content.get("role") == "model" else "user", "content": parts}


def _items(request: ModelRequest) -> list[Json]:
    if "contents" in request.body:
        return [_from_gemini(one) for one in request.body["contents"]]
    items = request.body.get("messages") or request.body.get("input") or []
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def _parts(item: Json) -> list[Json]:
    content = item.get("content") or []
    return [{"text": content}] if isinstance(content, str) else content


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)

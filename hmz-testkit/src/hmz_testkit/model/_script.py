"""Parse the script in a prompt into the steps that the model takes."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

_COUNTS = ("tokens", "reasoning", "input", "cached", "cache_write", "repeat")
_FAULTS = ("fail", "drop", "limit", "overflow", "truncate")
_KEYWORDS = ("bash", "tool", "say", "sleep", *_FAULTS, *_COUNTS)
_INSTRUCTION = re.compile(rf"\[\[({'|'.join(_KEYWORDS)})(?:: ?(.*?))?\]\](?!\])", re.DOTALL)
_SHELL_TOOLS = (
    "Bash",
    "bash",
    "exec_command",
    "shell_command",
    "run_shell_command",
    "run_terminal_command",
    "Shell",
    "shell",
)


class ScriptError(ValueError):
    """A script instruction has an invalid value."""


@dataclass
class Step:
    """One response: a call of `tool` if there is one, else `text`, which ends the turn."""

    text: str = "ok"
    tool: str = ""
    arguments: Json = field(default_factory=dict)
    tokens: int = 10
    reasoning: int = 0
    input: int = 100
    cached: int = 0
    cache_write: int = 0
    repeat: int = 1
    sleep: float = 0
    status: int = 200
    failures: float = 0
    drops: float = 0
    limit: float = 0
    overflows: float = 0
    is_truncated: bool = False
    is_compaction: bool = False

    @property
    def full_text(self) -> str:
        return self.text * self.repeat


def last_script(text: str) -> str:
    """Return the script in a user message, or "" if it holds none."""
    # Kimi joins a failed prompt to the next one: only the last is the script.
    prompts = reversed(re.split(r"(?<=\]\])\n\n", text))
    return next((prompt for prompt in prompts if _INSTRUCTION.search(prompt)), "")


def parse(script: str, tools: list[str]) -> list[Step]:
    """Return the script's steps for a CLI that offers `tools`. The last one ends the turn."""
    steps = [Step()]
    for keyword, value in _INSTRUCTION.findall(script):
        step = steps[-1]
        try:
            _apply(step, keyword, value, tools)
        except ValueError as error:
            raise ScriptError(f"cannot read [[{keyword}: {value}]]: {error}") from error
        if keyword == "say":
            break
        if step.tool:
            steps.append(Step())
    for step in steps:
        _check_counts(step)
    return steps


def _apply(step: Step, keyword: str, value: str, tools: list[str]) -> None:
    match keyword:
        case "say":
            step.text = value
        case "bash":
            step.tool, step.arguments = _shell_call(value, tools)
        case "tool":
            step.tool, _, arguments = value.partition(" ")
            step.arguments = json.loads(arguments or "{}")
        case "fail":
            status, _, times = value.partition(" ")
            step.status, step.failures = int(status), int(times) if times else math.inf
        case "drop":
            step.drops = int(value) if value else math.inf
        case "overflow":
            step.overflows = int(value) if value else math.inf
        case "truncate":
            step.is_truncated = True
        case "sleep" | "limit":
            setattr(step, keyword, float(value))
        case _:
            setattr(step, keyword, int(value))


def _check_counts(step: Step) -> None:
    if step.cached + step.cache_write > step.input:
        raise ScriptError(f"cached tokens are part of the input: raise [[input: {step.input}]]")
    if step.reasoning > step.tokens:
        raise ScriptError(f"reasoning is part of the output: raise [[tokens: {step.tokens}]]")


def _shell_call(command: str, tools: list[str]) -> tuple[str, Json]:
    if "exec" in tools:  # Codex's code mode: the one tool takes JavaScript
        return "exec", {"_raw": f"text(await tools.exec_command({json.dumps({'cmd': command})}))"}
    name = next((tool for tool in _SHELL_TOOLS if tool in tools), "Bash")
    if name == "exec_command":
        return name, {"cmd": command}
    if name == "shell":
        return name, {"command": ["bash", "-c", command]}
    if name in ("Bash", "bash", "run_terminal_command"):
        return name, {"command": command, "description": "scripted"}
    return name, {"command": command}

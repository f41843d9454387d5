"""The script language. Text outside `[[...]]` is ignored."""

import json
import math
import re
from dataclasses import dataclass, field

from hmz.flows import HarnessUnrecoverable
from hmz.plugins import Json

_ACTIONS = ("bash", "tool", "say", "ask", "notify", "subagent", "remember", "recall")
_MODIFIERS = ("tokens", "sleep", "fail", "drop", "overflow")
_KEYWORDS = "|".join(_ACTIONS + _MODIFIERS)
_STEP = re.compile(rf"\[\[((?:{_KEYWORDS})(?=:)|truncate(?=\]\])):? ?(.*?)\]\](?!\])", re.DOTALL)


@dataclass
class Step:
    """One response of the imitated model."""

    action: str = "say"
    text: str | None = None
    """What follows the colon; for a tool, its name. None is the default answer."""
    input: Json = field(default_factory=dict)
    tokens: int = 10
    sleep: float = 0
    status: int | None = None
    """The HTTP status to fail with. None is a broken connection."""
    failures: float = 0
    overflows: bool = False
    is_truncated: bool = False


def has_steps(prompt: str) -> bool:
    return _STEP.search(prompt) is not None


def parse(prompt: str) -> list[Step]:
    """Return the steps up to the first that ends the turn, adding a default answer if none does."""
    steps = [Step()]
    for kind, value in _STEP.findall(prompt):
        try:
            _apply(steps[-1], kind, value)
        except ValueError as error:
            raise HarnessUnrecoverable(
                f"[[{kind}: {value}]] is not a valid step: {error}"
            ) from None
        if kind in ("say", "recall"):
            break
        if kind in _ACTIONS:
            steps.append(Step())
    return steps


def _apply(step: Step, kind: str, value: str) -> None:
    match kind:
        case "tokens":
            step.tokens = int(value)
        case "sleep":
            step.sleep = float(value)
        case "fail":
            status, _, times = value.strip().partition(" ")
            step.status, step.failures = int(status), int(times) if times else math.inf
        case "drop":
            step.status, step.failures = None, int(value)
        case "overflow":
            step.overflows = int(value) > 0
        case "truncate":
            step.is_truncated = True
        case "bash":
            step.action, step.text, step.input = "tool", "Bash", {"command": value}
        case "tool":
            name, _, arguments = value.strip().partition(" ")
            step.action, step.text, step.input = "tool", name, json.loads(arguments or "{}")
            if not isinstance(step.input, dict):
                raise ValueError("a tool's input must be a JSON object")
        case _:
            step.action, step.text = kind, value
    if not (step.tokens >= 0 and step.sleep >= 0):
        raise ValueError("the number must be zero or more")

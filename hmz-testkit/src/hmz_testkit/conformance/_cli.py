"""What the driver suite must be told about one CLI."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from hmz_testkit.model import ModelRequest, ScriptedModel


def tool(name: str, /, **arguments: object) -> str:
    """The step that calls a tool."""
    return f"[[tool: {name} {json.dumps(arguments)}]]"


class Witness(Protocol):
    """The model's side of a run, which the driver's own reports are checked against."""

    @property
    def output_tokens(self) -> int:
        """All that the model has served in this test."""

    @property
    def tools(self) -> Sequence[str]:
        """The tools that it has been offered since `forget`."""

    def was_told(self, text: str) -> bool:
        """Whether it could read `text` since `forget`, in a prompt, the history or a result."""

    def forget(self) -> None: ...


class ScriptedWitness:
    def __init__(self, model: ScriptedModel) -> None:
        self._model = model
        self._forgotten = 0

    @property
    def output_tokens(self) -> int:
        return self._model.output_tokens

    @property
    def tools(self) -> list[str]:
        # A provider's own tools, such as its web search, have a type and may have no name.
        kinds = [tool.get("type", "") for one in self._heard for tool in one.body.get("tools", ())]
        return [*kinds, *(name for one in self._heard for name in one.tools)]

    def was_told(self, text: str) -> bool:
        return any(request.mentions(text) for request in self._heard)

    def forget(self) -> None:
        self._forgotten = len(self._model.agent_requests)

    @property
    def _heard(self) -> list[ModelRequest]:
        return self._model.agent_requests[self._forgotten :]


def _write(path: str, text: str) -> str:
    return tool("Write", file_path=path, content=text)


def _ask(question: str, options: Sequence[str]) -> str:
    choices = [{"label": option, "description": option} for option in options]
    asked = {"question": question, "header": "Choice", "options": choices, "multiSelect": False}
    return tool("AskUserQuestion", questions=[asked])


def _subagent(task: str) -> str:
    return tool("Agent", description=task, prompt=task, subagent_type="general-purpose")


@dataclass(frozen=True)
class CliUnderTest:
    """An agent as `-a` takes it, and the steps of a script that make its CLI do each thing.

    Steps for what the driver does not declare are never used.
    """

    agent: str
    write: Callable[[str, str], str] = _write
    """Make a new file with the CLI's editing tool, given an absolute path and one line."""
    ask: Callable[[str, Sequence[str]], str] = _ask
    """Ask the user a question, with options."""
    subagent: Callable[[str], str] = _subagent
    """Give a subagent a task, and wait for it."""
    answer: Callable[[str], str] = "[[say: {}]]".format
    """End the turn with this JSON as the value for `output_schema`."""
    remember: Callable[[str], str] = "Remember the {}.".format
    """Put a word into the history."""
    finish_goal: str = ""
    """Mark the goal as met, where the model must do that itself."""
    start_loop: str = ""
    """Schedule the next round of a `/loop`, where the model must do that itself."""
    notify: str = ""
    """Bring a notification about. A permission request is left waiting until one comes."""
    unknown_event: Mapping[str, object] = field(
        default_factory=lambda: {"type": "novelty", "method": "novelty/seen", "params": {}}
    )
    """A well-formed message of a kind that the driver has never seen."""
    crowd: int = 10
    """How many turns are gathered at once."""
    witness: Witness | None = None
    """For a CLI that does not talk to the scripted model."""

"""`CliUnderTest`, which describes a CLI to the driver suites, and the log of its model."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from hmz_testkit.model import ModelRequest, ScriptedModel
from hmz_testkit.vendors import Vendor


def tool(name: str, /, **arguments: object) -> str:
    """Return the script step that makes the model call the tool `name` with `arguments`."""
    return f"[[tool: {name} {json.dumps(arguments)}]]"


class ModelLog(Protocol):
    """What the model was sent and what it served. The driver's reports are checked against it."""

    @property
    def output_tokens(self) -> int:
        """The output tokens that the model has served in this test. `forget` keeps the count."""

    @property
    def tools(self) -> Sequence[str]:
        """The names of the tools offered to the model since the last `forget`."""

    def was_told(self, text: str) -> bool:
        """Return True if a request since the last `forget` held `text` anywhere."""

    def forget(self) -> None:
        """Clear the log of requests."""


class ScriptedModelLog:
    """The `ModelLog` of the scripted model."""

    def __init__(self, model: ScriptedModel) -> None:
        self._model = model
        self._first_request = 0

    @property
    def output_tokens(self) -> int:
        return self._model.output_tokens

    @property
    def tools(self) -> list[str]:
        # A provider's own tools, such as its web search, have a type and may have no name.
        offered = [tool for request in self._requests for tool in request.body.get("tools", ())]
        names = [name for request in self._requests for name in request.tools]
        return [*(tool.get("type", "") for tool in offered), *names]

    def was_told(self, text: str) -> bool:
        return any(request.mentions(text) for request in self._requests)

    def forget(self) -> None:
        self._first_request = len(self._model.agent_requests)

    @property
    def _requests(self) -> list[ModelRequest]:
        return self._model.agent_requests[self._first_request :]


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
    """The agent to test, and the script steps that make its CLI do each thing.

    The steps for a capability that the driver does not declare are never used.

    Attributes:
        agent: The agent, as `-a` takes it.
        write: Creates a file with the CLI's editing tool, given an absolute path and one line.
        ask: Asks the user a question, with options.
        subagent: Gives a subagent a task, and waits for it.
        answer: Ends the turn with this JSON as the value for `output_schema`.
        remember: Puts a word into the session's history.
        finish_goal: Marks the goal as met, if the model must do that itself.
        start_loop: Schedules the next round of a `/loop`, if the model must do that itself.
        notify: Triggers a notification. Permission requests are left waiting until it arrives.
        unknown_event: A well-formed message of a type that the driver does not know.
        concurrent_turns: How many turns the concurrency test runs at once. The default is 10.
        model_log: The `ModelLog` of a CLI that does not talk to the scripted model.
        reports_failed_tools: Whether the driver marks refused calls and non-zero exits as failed.
        vendor: The subscription that the CLI can sign in to.
        add_prompt_hook: Adds a shell command to the user's settings, as a hook on every prompt.
        trip_guard: Returns a script that the CLI ends early, after changing any settings for it.
        delete_transcripts: Deletes the history of every session, as the CLI's clean-up would.
        marks_truncation: Whether an answer cut at the output limit has `cut_short`.
        compacts: Whether a turn goes on after a full context.
        takes_any_prompt: Whether any string reaches the model as text, even an empty one.
        avoids_proxy: Whether the driver keeps its loopback traffic away from the user's proxy.
        mcp_tool: The name by which the model calls a tool, given its MCP server's and its own.
        call_mcp_tool: The step that calls it, given that name and keyword arguments.
        shorten_mcp_timeouts: Sets the user's time limits on an MCP call to one second.
        enable_images: Changes the settings so that the model takes images, if at first it does not.
        crowd: The older name of `concurrent_turns`.
        witness: The older name of `model_log`.
    """

    agent: str
    write: Callable[[str, str], str] = _write
    ask: Callable[[str, Sequence[str]], str] = _ask
    subagent: Callable[[str], str] = _subagent
    answer: Callable[[str], str] = "[[say: {}]]".format
    remember: Callable[[str], str] = "Remember the {}.".format
    finish_goal: str = ""
    start_loop: str = ""
    notify: str = ""
    unknown_event: Mapping[str, object] = field(
        default_factory=lambda: {"type": "novelty", "method": "novelty/seen", "params": {}}
    )
    crowd: int = 10
    witness: ModelLog | None = None
    concurrent_turns: int | None = field(default=None, kw_only=True)
    model_log: ModelLog | None = field(default=None, kw_only=True)
    reports_failed_tools: bool = field(default=False, kw_only=True)
    vendor: Vendor | None = field(default=None, kw_only=True)
    add_prompt_hook: Callable[[str], object] | None = field(default=None, kw_only=True)
    trip_guard: Callable[[], str] | None = field(default=None, kw_only=True)
    delete_transcripts: Callable[[], object] | None = field(default=None, kw_only=True)
    marks_truncation: bool = field(default=False, kw_only=True)
    compacts: bool = field(default=False, kw_only=True)
    takes_any_prompt: bool = field(default=False, kw_only=True)
    avoids_proxy: bool = field(default=False, kw_only=True)
    mcp_tool: Callable[[str, str], str] = field(default="mcp__{}__{}".format, kw_only=True)
    call_mcp_tool: Callable[..., str] = field(default=tool, kw_only=True)
    shorten_mcp_timeouts: Callable[[], object] | None = field(default=None, kw_only=True)
    enable_images: Callable[[], object] | None = field(default=None, kw_only=True)

"""What a role can give its agent: functions as tools or as programs, and MCP servers."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel, PydanticUserError

from hmz.flows.errors import FlowDefinitionError

TOOL_SERVER = "hmz"
"""The name of the MCP server that serves a role's `_tools`."""

# A CLI joins a server's name to a tool's with `__`, and shortens a result of over 63 characters.
_TOOL_NAME = re.compile(r"(?!.*__)[\w-]{1,50}", re.ASCII)
_PROGRAM_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


@dataclass(frozen=True, eq=False)
class _Function:
    name: str
    about: str
    call: Callable[..., Any]
    takes: type[BaseModel] | None = None

    def __post_init__(self) -> None:
        what = f"{type(self).__name__} {self.name!r}"
        if not isinstance(self.about, str) or not callable(self.call):
            raise FlowDefinitionError(f"{what}: give a name, what it is for, then its function")
        if self.takes is not None and not (
            isinstance(self.takes, type) and issubclass(self.takes, BaseModel)
        ):
            raise FlowDefinitionError(f"{what}: takes is a pydantic model, not {self.takes!r}")

    @property
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of its arguments."""
        if self.takes is None:
            return {"type": "object", "properties": {}}
        try:
            schema = self.takes.model_json_schema()
        except PydanticUserError as error:
            raise FlowDefinitionError(
                f"the arguments of {self.name!r} have no JSON form: {error.message}"
            ) from None
        # The schema of a recursive model is only a reference.
        if reference := schema.pop("$ref", None):
            schema = schema["$defs"][reference.rpartition("/")[2]] | schema
        if schema.get("type") != "object":
            raise FlowDefinitionError(f"the arguments of {self.name!r} must be a model's fields")
        return schema

    def _spread(self, value: BaseModel | None) -> tuple[tuple[object, ...], dict[str, object]]:
        """Return the positional and keyword arguments that pass `value` to `call`."""
        return () if value is None else (value,), {}


@dataclass(frozen=True, eq=False)
class Tool(_Function):
    """A function of the flow that the model can call. List it in a role's `_tools`.

    The model reads a string as it is, `done` for None, and JSON for any other result. If the
    function raises, the model reads the error and the turn continues.

    Attributes:
        name: What the model calls it.
        about: Tells the model what it does and when to use it.
        call: A sync or async function. It gets an instance of `takes`, or no argument. A
            keyword-only parameter called `agents`, `envs`, `params` or `ctx` gets the flow's.
        takes: A pydantic model of the arguments.
    """

    def __post_init__(self) -> None:
        check_tool_name(self.name, "a tool")
        super().__post_init__()


@dataclass(frozen=True, eq=False)
class CliCommand(_Function):
    """One subcommand of a `Cli`. It is declared like a `Tool`, and has a flag for each field."""

    def __post_init__(self) -> None:
        _check_program_name(self.name, "a command")
        super().__post_init__()
        if self.takes and "help" in self.takes.model_fields:
            raise FlowDefinitionError(f"{self.name!r} needs --help itself: rename the field `help`")


@dataclass(frozen=True, eq=False)
class Cli:
    """A program on the agent's PATH whose commands run in the flow. List it in a role's `_clis`.

    It answers `--help`, and exits 2 on bad usage, 1 on an error, or with a `SystemExit`'s status.
    It prints a string as it is, nothing for None, and JSON for any other result.

    Attributes:
        name: The program's name.
        about: Tells the agent what it is for.
        commands: Its subcommands. It needs at least one.
    """

    name: str
    about: str
    commands: Sequence[CliCommand]

    def __post_init__(self) -> None:
        _check_program_name(self.name, "a program")
        commands = self.commands if isinstance(self.commands, list | tuple) else ()
        if not commands or not all(isinstance(one, CliCommand) for one in commands):
            raise FlowDefinitionError(f"the commands of {self.name!r} are a tuple of CliCommand")
        check_unique([one.name for one in commands], f"{self.name!r} has two commands")
        object.__setattr__(self, "commands", tuple(commands))


@dataclass(frozen=True)
class McpServer:
    """An MCP server for a role's `_mcp_servers`. The agent's CLI starts it or connects to it.

    Attributes:
        command: A program that speaks MCP on stdio, and its arguments. It runs in the fence.
        variables: Added to that program's environment. They may be secret.
        url: In place of `command`, the address of a server that speaks streamable HTTP.
        headers: Sent with each request to `url`. They may be secret.
    """

    command: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)

    def __post_init__(self) -> None:
        if isinstance(self.command, str):
            raise FlowDefinitionError("an McpServer's command is a list of words, not one string")
        is_local = bool(self.command) and not (self.url or self.headers)
        is_remote = bool(self.url) and not (self.command or self.variables)
        if not (is_local or is_remote):
            raise FlowDefinitionError("an McpServer has command and variables, or url and headers")
        if is_remote:
            _check_url(self.url)
        for name, value in {**self.variables, **self.headers}.items():
            if not isinstance(value, str):
                raise FlowDefinitionError(
                    f"an McpServer's {name} must be text, not {type(value).__name__}"
                )
        object.__setattr__(self, "command", tuple(map(os.fspath, self.command)))


def check_tool_name(name: object, what: str) -> None:
    if not (isinstance(name, str) and _TOOL_NAME.fullmatch(name)):
        raise FlowDefinitionError(
            f"{name!r} cannot name {what}: use up to 50 letters, digits, - and single _"
        )


def check_unique(names: Sequence[str], problem: str) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise FlowDefinitionError(f"{problem} called {repeated[0]!r}")


def _check_url(url: str) -> None:
    # The errors leave the URL out, since it may hold a secret.
    if not url.startswith(("http://", "https://")):
        raise FlowDefinitionError("an McpServer's url starts with http:// or https://")
    try:
        urlsplit(url)
    except ValueError:
        raise FlowDefinitionError("an McpServer's url has no valid host and port") from None


def _check_program_name(name: object, what: str) -> None:
    if not (isinstance(name, str) and _PROGRAM_NAME.fullmatch(name)):
        raise FlowDefinitionError(f"{name!r} cannot name {what}: use letters, digits, -, _ and .")

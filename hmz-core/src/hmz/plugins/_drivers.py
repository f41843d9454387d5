"""The driver contract: translate one CLI's protocol. The engine does budgets, retries and hooks."""

import base64
import logging
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from pydantic import BaseModel

from hmz.flows import Cli, HookKind, McpServer, Tool
from hmz.flows._hosts import Host
from hmz.flows.errors import (
    EnvFileNotFound,
    EnvPermissionDenied,
    HarnessMissing,
    HarnessNotInstalled,
    UnsupportedOperation,
)
from hmz.plugins._machines import Fence, Machine
from hmz.plugins._processes import Completed, Process
from hmz.plugins._providers import ModelEndpoint, Provider
from hmz.plugins._services import Level, Services
from hmz.plugins._skills import Skill
from hmz.plugins._tool_results import ToolResult

logger = logging.getLogger("hmz.driver")

Json: TypeAlias = dict[str, Any]
"""A decoded JSON object."""


@dataclass(frozen=True, kw_only=True)
class SessionSetup:
    """The settings of one `Conversation`. To change any of them, the engine opens another."""

    fence: Fence
    """What the CLI and its commands may use."""
    model: str = ""
    """The model to ask for, or "" for the CLI's default."""
    effort: str = ""
    """One of `DriverSpec.efforts`, or "" for the CLI's default."""
    skills: tuple[Skill, ...] = ()
    """The role's skills. `place_skills` writes them to the machine."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The account's and the workspace's variables, which may be secret."""
    resume: str | None = None
    """The `Conversation.id` to resume, if any."""
    fork: bool = False
    """Whether to continue from a copy of `resume` as it is now, leaving the original unchanged."""
    instructions: str = ""
    """Text to add to the CLI's system prompt, such as where the agent may write. It replaces what
    a resumed or forked session was told before, and no other session may see it."""
    mcp_servers: Mapping[str, McpServer] = field(default_factory=dict)
    """The MCP servers of this session alone, by name, if the driver declares `ToolsAgentMixin`.

    Show the model their tools' schemas, put no time limit on a call, and keep their variables and
    headers out of command lines. Raise `failure_for_mcp_server` rather than continue without one.
    """
    tools: tuple[Tool, ...] = ()
    """The flow's own tools. A driver can ignore them: they are served by one of `mcp_servers`."""
    clis: tuple[Cli, ...] = ()
    """The flow's own programs. A driver can ignore them: they are on the PATH in `variables`."""
    endpoint: ModelEndpoint | None = None
    """Where to send every model request of this session, its subagents' too, and no other's.

    It is set only if `Driver.find_provider` gave an answer. It wins over the user's settings, and
    the driver edits none of the user's files for it.
    """
    hosts: tuple[Host, ...] | None = None
    """The only hosts that it may reach, if they are limited. A driver can ignore them."""
    unset_variables: frozenset[str] = frozenset()
    """Variables that `launch` keeps from the CLI, such as providers' keys."""

    @property
    def process_key(self) -> Hashable:
        """A `ServerPool` key for a CLI that takes all but the model once for the whole process."""
        variables, servers = frozenset(self.variables.items()), frozenset(self.mcp_servers.items())
        model_access = self.endpoint, self.unset_variables
        return self.fence, self.skills, self.instructions, variables, servers, model_access

    @property
    def workdir(self) -> str:
        """The folder that the agent works in."""
        return self.fence.workdir

    async def launch(
        self,
        machine: Machine,
        argv: Sequence[str],
        *,
        cwd: str | None = None,
        variables: Mapping[str, str | None] | None = None,
        readable: Iterable[str] = (),
        writable: Iterable[str] = (),
    ) -> Process:
        """Start the CLI in the workdir, inside the fence, with the account's variables.

        Args:
            machine: Where to start it.
            argv: Its command line.
            cwd: Another folder to start in, so that it does not read the project's settings.
            variables: Environment variables that override the account's. None unsets one.
            readable: Extra paths that it may read.
            writable: Extra paths that it may write, such as its own state folder.

        Raises:
            HarnessNotInstalled: The program is not on the machine's PATH.
            HarnessMissing: The program may not be executed.
        """
        logger.debug("starting %s in %s", list(argv), cwd or self.workdir)
        merged = {**self.variables, **(variables or {})}
        # A driver may set one of these to a token, but may not pass the account's value on.
        unset = [one for one in self.unset_variables if merged.get(one) == self.variables.get(one)]
        try:
            return await machine.start(
                argv,
                cwd=cwd or self.workdir,
                variables=merged | dict.fromkeys(unset),
                fence=self.fence.opening(readable=readable, writable=writable),
            )
        except EnvFileNotFound as error:
            raise HarnessNotInstalled(f"{argv[0]} is not on that machine's PATH") from error
        except EnvPermissionDenied as error:
            raise HarnessMissing(f"{argv[0]} will not start: {error}") from error


@dataclass(frozen=True)
class Image:
    """A PNG, JPEG, GIF or WebP image, within `limits.IMAGE_BYTES`."""

    data: bytes = field(repr=False)
    media_type: str
    """Such as `image/png`."""

    @property
    def base64(self) -> str:
        """`data`, encoded as base64 text."""
        return base64.b64encode(self.data).decode()


@dataclass(frozen=True)
class Prompt:
    """One prompt for the agent. `text` is complete: the engine has added any context."""

    text: str
    command: Literal["goal", "loop"] | None = None
    """Set when `text` starts with that slash command, which the role was granted."""
    output_schema: type[BaseModel] | None = None
    """The answer's type, if the driver declares `structured_output`. The engine validates it."""
    images: tuple[Image, ...] = ()
    """Only if the driver declares `ImagesAgentMixin`, and never with a `command`. Raise
    `failure_for_images` if the CLI would not send them to its model."""

    @property
    def argument(self) -> str:
        """`text` without its command."""
        return self.text.removeprefix(f"/{self.command}").strip() if self.command else self.text


@dataclass(frozen=True)
class Answer:
    """The agent's last message, and the `output_schema` value if the CLI sent one separately."""

    text: str
    structured: object = None
    cut_short: str = ""
    """Why the agent could not finish, if it could not, such as "it reached the output limit"."""


@dataclass(frozen=True, kw_only=True)
class Spend:
    """The usage since the previous report. `RunningTotals` computes it from a CLI's totals.

    If `cost` is None, report each model response separately: rates depend on a request's size.
    """

    model: str = ""
    """With its service tier, unless that is the standard one: `"gpt-5.5 (priority)"`."""
    input_tokens: int = 0
    """Excluding cache reads and writes."""
    output_tokens: int = 0
    """Including reasoning tokens."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    """Those of `cache_write_tokens` that are kept for an hour, which costs more."""
    web_searches: int = 0
    """Those that the provider ran, and charges a fee for."""
    cost: float | None = None
    """US dollars, if the CLI reports them. If None, the engine prices the tokens."""


class TurnListener(Protocol):
    """What a driver reports to, and asks, during a turn. The engine implements it.

    No method raises: the engine stops a turn by cancelling it. The async methods wait for a flow's
    hook, which may take hours, so never await one in the task that reads the CLI's output.
    Report a shell call as the tool `"Bash"`, with its command line in `input["command"]`, and
    a tool of one of `SessionSetup.mcp_servers` as `mcp__SERVER__TOOL`.
    """

    def alive(self) -> None:
        """Reset the silence timeout, because the CLI sent something. Every report does this too."""

    def saying(self, delta: str) -> None:
        """Report the next streamed piece of a message. Report the whole message with `said`."""

    def said(self, text: str) -> None:
        """Report one complete message of the main agent."""

    def tool_called(self, id: str, tool: str, input: Mapping[str, Any]) -> None:
        """Report that the agent called `tool`. `id` links the call to its `tool_finished`."""

    def tool_finished(self, id: str, output: str, *, failed: bool = False) -> None:
        """Report the output of the call `id`. A refusal or a non-zero exit counts as `failed`."""

    def spent(self, spend: Spend) -> None:
        """Report usage, including subagents', as early as possible, even after the turn."""

    def round_ended(self) -> None:
        """Report that a goal or loop is between rounds, where a graceful budget can stop it."""

    def notice(self, text: str, level: Level = "info") -> None:
        """Show the user something that the agent did not say, such as the CLI's own retry."""

    def has_hook(self, kind: HookKind) -> bool:
        """Return True if a hook is registered for `kind`.

        Use it when the CLI needs that hook enabled in advance.
        """

    def hears(self, kind: HookKind) -> bool:
        """An earlier name for `has_hook`."""

    async def before_tool(self, tool: str, input: Mapping[str, Any]) -> str | None:
        """Ask whether a tool call may run. Return None if so, or a reason to show the model."""

    async def permission(self, tool: str, input: Mapping[str, Any]) -> str | None:
        """Answer a permission request, like `before_tool`. Ask only if that allowed the call."""

    async def ask(self, question: str, options: Sequence[str] = ()) -> str | None:
        """Return the answer to the agent's question, or None if it should continue without one."""

    async def notify(self, message: str) -> None:
        """Pass a notification from the CLI to the flow's hook."""

    async def subagent_started(self, subagent: str, task: str) -> None:
        """Report that a subagent with this name or type has started on `task`."""

    async def subagent_stopped(self, subagent: str, said: str) -> None:
        """Report that a subagent has stopped. `said` is its last message."""

    async def call_tool(self, name: str, input: Mapping[str, Any]) -> ToolResult:
        """Run one of `SessionSetup.tools` if the hooks allow it, for a driver that has no MCP."""

    async def run_cli(self, argv: Sequence[str]) -> Completed:
        """Run one of `SessionSetup.clis`, for a driver that has no shell."""


class Conversation(ABC):
    """One session inside a CLI. A plugin's own agent mixin forwards its methods to this object."""

    id: str | None = None
    """Text that lets `Driver.open` resume this session in any later process; None until it can.

    The engine reads it after `open` and after every turn, even a failed one. It may change.
    """

    @abstractmethod
    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        """Send a prompt, and return the answer once the CLI is idle. One turn runs at a time.

        This runs in a task of its own, which is cancelled at most once. When it is, stop the CLI
        and its running commands, report what was spent, and re-raise. If that takes more than a few
        seconds, the engine closes the conversation instead.

        Raises:
            HarnessError: The turn failed. Choose the class from protocol fields, never from the
                agent's text. After `HarnessKilled` or `EnvConnectionError` the engine closes this
                conversation and opens another from its `id`. After any other error it may take the
                next turn on this one.
        """

    async def steer(self, text: str, *, queued: bool) -> bool:
        """Add `text` to the running turn, and return True if that worked.

        If it returns False, the engine sends `text` as the next prompt of the same turn, and first
        cancels the current prompt unless `queued`. So a driver only needs to handle `queued`.
        """
        return False

    @abstractmethod
    async def aclose(self) -> None:
        """Report any remaining spend, and end the session's processes. Keep its history."""


class Driver(ABC):
    """Opens conversations on one CLI and account, for one run. They may share processes."""

    def __init__(self, services: Services) -> None:
        self.services = services

    @abstractmethod
    async def open(self, setup: SessionSetup, machine: Machine) -> Conversation:
        """Open a new, resumed or forked conversation. Several calls may run at once.

        If this is cancelled, whatever it started must end no later than `aclose`. A driver that
        starts its process in the first turn raises the errors below from `turn` instead.

        Raises:
            SessionLost: The session that `setup.resume` names no longer exists.
            UnsupportedOperation: That session cannot continue in this workdir.
        """

    async def billed_model(self, setup: SessionSetup, machine: Machine) -> str | None:
        """Return the model that `Spend` will name, or None if that is unknown before a turn.

        The engine asks a driver that reports only tokens, to check that a cost budget can work.
        """
        return setup.model or None

    async def find_provider(self, setup: SessionSetup, machine: Machine) -> Provider:
        """Return the model API that this session would use. Implement it to take an `endpoint`.

        Raises:
            UnsupportedOperation: Its requests cannot be sent elsewhere. The message says why.
        """
        raise UnsupportedOperation("its driver cannot send model requests elsewhere")

    async def aclose(self) -> None:  # noqa: B027 - a driver with no shared process needs none
        """End any shared processes. The engine has already closed every conversation."""

"""A driver translates one agent CLI's protocol. Budgets, retries and hooks are the engine's."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from pydantic import BaseModel

from hmz.flows import HookKind
from hmz.flows.errors import (
    EnvFileNotFound,
    EnvPermissionDenied,
    HarnessDropped,
    HarnessError,
    HarnessMissing,
    HarnessNotInstalled,
    HarnessRefused,
    HarnessThrottled,
    HarnessUnrecoverable,
    ModelUnavailable,
)
from hmz.plugins._machines import Fence, Machine
from hmz.plugins._processes import Process
from hmz.plugins._services import Level, Services
from hmz.plugins._skills import Skill

Json: TypeAlias = dict[str, Any]

_HTTP_FAILURES: dict[int | None, type[HarnessError]] = {
    None: HarnessDropped,
    401: HarnessRefused,
    402: HarnessRefused,
    403: HarnessRefused,
    404: ModelUnavailable,
    408: HarnessDropped,
    429: HarnessThrottled,
}


def failure_for_status(status: int | None, message: str) -> HarnessError:
    """The error that a provider's HTTP status stands for. None is a broken connection."""
    otherwise = HarnessDropped if status and status >= 500 else HarnessUnrecoverable
    return _HTTP_FAILURES.get(status, otherwise)(message)


@dataclass(frozen=True, kw_only=True)
class SessionSetup:
    """All that is fixed for one `Conversation`. To change any of it, the engine opens another."""

    fence: Fence
    model: str = ""
    effort: str = ""
    skills: tuple[Skill, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The account's variables, which may be secret."""
    resume: str | None = None
    """The `Conversation.id` to go on from."""
    fork: bool = False
    """Go on from a copy of `resume` as it is now, and leave that conversation alone."""

    @property
    def workdir(self) -> str:
        return self.fence.workdir

    async def launch(
        self,
        machine: Machine,
        argv: Sequence[str],
        *,
        variables: Mapping[str, str | None] | None = None,
        readable: Iterable[str] = (),
        writable: Iterable[str] = (),
    ) -> Process:
        """Start the CLI in the workdir, as the account, fenced but for its own state folders."""
        try:
            return await machine.start(
                argv,
                cwd=self.workdir,
                variables={**self.variables, **(variables or {})},
                fence=self.fence.opening(readable=readable, writable=writable),
            )
        except EnvFileNotFound as error:
            raise HarnessNotInstalled(f"{argv[0]} is not on that machine's PATH") from error
        except EnvPermissionDenied as error:
            raise HarnessMissing(f"{argv[0]} will not start: {error}") from error


@dataclass(frozen=True)
class Prompt:
    """What to send, whole."""

    text: str
    command: Literal["goal", "loop"] | None = None
    """Set when `text` starts with that slash command, which the role was granted."""
    output_schema: type[BaseModel] | None = None
    """Given only to a driver that declares `structured_output`. The engine validates."""

    @property
    def argument(self) -> str:
        """`text` without its command."""
        return self.text.removeprefix(f"/{self.command}").strip() if self.command else self.text


@dataclass(frozen=True)
class Answer:
    """The agent's last message, and the value for `output_schema` if it came apart from that."""

    text: str
    structured: object = None


@dataclass(frozen=True, kw_only=True)
class Spend:
    """What was used since the last report: never a running total.

    Where `cost` is None, report each model response alone, since rates depend on its size.
    """

    model: str = ""
    input_tokens: int = 0
    """Without the two cache counts."""
    output_tokens: int = 0
    """With any reasoning tokens."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None
    """US dollars, if the CLI says. Otherwise the engine prices the tokens."""


class TurnListener(Protocol):
    """The engine's side of a turn. No method raises; when the turn must stop it is cancelled.

    The async methods wait for a flow's hook, perhaps for hours: never await one in the task that
    reads the CLI's output. A shell call is always `"Bash"`, its bare line in `input["command"]`.
    """

    def alive(self) -> None:
        """The CLI showed a sign of life. Every other method implies this."""

    def saying(self, delta: str) -> None:
        """The next piece of a message that `said` will then give whole."""

    def said(self, text: str) -> None:
        """One whole message of the main agent."""

    def tool_called(self, id: str, tool: str, input: Mapping[str, Any]) -> None: ...

    def tool_finished(self, id: str, output: str, *, failed: bool = False) -> None: ...

    def spent(self, spend: Spend) -> None:
        """Report as early as the CLI allows, subagents included. Counts after the turn too."""

    def round_ended(self) -> None:
        """A goal or loop is going round again by itself: even a graceful budget binds here."""

    def notice(self, text: str, level: Level = "info") -> None:
        """Something for the user that the agent did not say, such as the CLI's own retry."""

    def hears(self, kind: HookKind) -> bool:
        """Whether anything would answer this moment now, for a CLI that must be set up to ask."""

    async def before_tool(self, tool: str, input: Mapping[str, Any]) -> str | None:
        """Why the tool may not run, for the model to read; None if it may."""

    async def permission(self, tool: str, input: Mapping[str, Any]) -> str | None:
        """As `before_tool`, for a permission request. Ask only if that did not refuse."""

    async def ask(self, question: str, options: Sequence[str] = ()) -> str | None:
        """The answer to the agent's question; None to have it carry on without one."""

    async def notify(self, message: str) -> None: ...

    async def subagent_started(self, subagent: str, task: str) -> None: ...

    async def subagent_stopped(self, subagent: str, said: str) -> None: ...


class Conversation(ABC):
    """One session inside a CLI. Methods that a third party's mixin forwards are looked up here."""

    id: str | None = None
    """Any text from which `Driver.open` can go on, in any later process; None until there is one.

    It is read after `open` and after each turn, however that ended, and may change.
    """

    @abstractmethod
    async def turn(self, prompt: Prompt, listener: TurnListener) -> Answer:
        """Send a prompt, and answer once the CLI is idle again. One turn runs at a time.

        A failure is a `HarnessError`, chosen from protocol fields and never from the agent's
        words. After `HarnessKilled` or `EnvConnectionError` the engine closes this conversation
        and opens another from its `id`; after any other it may take the next turn here.

        This runs in a task of its own, which is cancelled at most once. Then stop the CLI and the
        commands it is running, report what was spent, and re-raise. If that takes more than a few
        seconds, the engine closes the conversation instead.
        """

    async def steer(self, text: str, *, queued: bool) -> bool:
        """Put `text` into the turn under way, and say whether that was done.

        If not, the engine sends it as the next prompt of the same turn, first cancelling this one
        unless `queued`. So a driver need only handle `queued`, and only while there is time.
        """
        return False

    @abstractmethod
    async def aclose(self) -> None:
        """Report any last spend, and end what this session started. Its history stays."""


class Driver(ABC):
    """One CLI and account, for one run. Its conversations may share processes."""

    def __init__(self, services: Services) -> None:
        self.services = services

    @abstractmethod
    async def open(self, setup: SessionSetup, machine: Machine) -> Conversation:
        """A new, resumed or forked conversation. Many may be opened at once.

        Raises `SessionError` if `setup.resume` is gone, and `UnsupportedOperation` if it cannot go
        on in this workdir; a driver that starts its process late raises these from `turn`. If
        cancelled, whatever was started ends no later than `aclose`.
        """

    async def billed_model(self, setup: SessionSetup, machine: Machine) -> str | None:
        """The model that `Spend` would name, if that can be known before a turn.

        Asked of a driver that reports only tokens, to learn whether a cost budget can bind.
        """
        return setup.model or None

    async def aclose(self) -> None:  # noqa: B027 - a driver with no shared process needs none
        """End shared processes. Every conversation has been closed."""

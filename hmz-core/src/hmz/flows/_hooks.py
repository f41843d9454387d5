"""The kinds of hook, with the params that each one receives and the result that it returns."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel

    from hmz.flows._agents import Session
    from hmz.flows._context import FlowContext


class HookKind(StrEnum):
    """A point in a session where a hook runs. An agent registers one with `on_<value>`."""

    SESSION_START = "session_start"
    USER_PROMPT_SUBMIT = "user_prompt_submit"
    PRE_TOOL_USE = "pre_tool_use"
    NOTIFICATION = "notification"
    STOP = "stop"
    SESSION_END = "session_end"
    PERMISSION_REQUEST = "permission_request"
    SUBAGENT_START = "subagent_start"
    SUBAGENT_STOP = "subagent_stop"
    ASK_USER = "ask_user"
    OUTWORLDER_RUN = "outworlder_run"


@dataclass(frozen=True, kw_only=True)
class HookParams:
    """Every hook receives the `ctx` of the agent's flow, and the session that it is about."""

    ctx: FlowContext
    session: Session


@dataclass(frozen=True, kw_only=True)
class HookResult:
    """A hook's result. The default values change nothing."""


_Params = TypeVar("_Params", bound=HookParams)
_Result = TypeVar("_Result", bound=HookResult)
HookFn: TypeAlias = Callable[[_Params], Awaitable[_Result]]
"""An async function that takes a hook's params, and returns its result."""


@dataclass(frozen=True, kw_only=True)
class SessionStartHookParams(HookParams):
    """A session is about to take its first turn."""


@dataclass(frozen=True, kw_only=True)
class SessionStartHookResult(HookResult):
    """`context` goes in front of the first prompt."""

    context: str = ""


@dataclass(frozen=True, kw_only=True)
class UserPromptSubmitHookParams(HookParams):
    """A prompt is about to go to the agent."""

    prompt: str


@dataclass(frozen=True, kw_only=True)
class UserPromptSubmitHookResult(HookResult):
    """`context` is added to the prompt. `block` refuses it: `SessionError` says `reason`."""

    context: str = ""
    block: bool = False
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class PreToolUseHookParams(HookParams):
    """A tool is about to run. A shell call is `"Bash"`, with its line in `input["command"]`."""

    tool: str
    input: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class PreToolUseHookResult(HookResult):
    """`block` refuses the tool and tells the agent `reason`."""

    block: bool = False
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class NotificationHookParams(HookParams):
    """The agent has something to tell its user."""

    message: str


@dataclass(frozen=True, kw_only=True)
class NotificationHookResult(HookResult):
    """A notification needs no answer."""


@dataclass(frozen=True, kw_only=True)
class StopHookParams(HookParams):
    """A turn is about to end. `again` counts the times this hook has kept it going."""

    said: str
    """The agent's last message."""
    again: int = 0


@dataclass(frozen=True, kw_only=True)
class StopHookResult(HookResult):
    """`block` keeps the agent going with `reason` as its next prompt, unless that is empty."""

    block: bool = False
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class SessionEndHookParams(HookParams):
    """A session that took a turn is being closed."""


@dataclass(frozen=True, kw_only=True)
class SessionEndHookResult(HookResult):
    """The session closes regardless."""


@dataclass(frozen=True, kw_only=True)
class PermissionRequestHookParams(HookParams):
    """The CLI asks whether a tool may run."""

    tool: str
    input: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class PermissionRequestHookResult(HookResult):
    """`allow=False` refuses the tool and tells the agent `reason`."""

    allow: bool = True
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class SubagentStartHookParams(HookParams):
    """The agent has started a subagent."""

    subagent: str
    """Its name or type."""
    task: str = ""


@dataclass(frozen=True, kw_only=True)
class SubagentStartHookResult(HookResult):
    """The subagent starts regardless: no CLI waits for this, so `context` has no effect."""

    context: str = ""


@dataclass(frozen=True, kw_only=True)
class SubagentStopHookParams(HookParams):
    """A subagent is about to finish."""

    subagent: str
    """Its name or type."""
    said: str = ""
    """Its last message."""


@dataclass(frozen=True, kw_only=True)
class SubagentStopHookResult(HookResult):
    """The subagent finishes regardless: no CLI waits for this, so `block` has no effect."""

    block: bool = False
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class AskUserHookParams(HookParams):
    """The agent has stopped mid-turn to ask its user a question."""

    question: str
    options: tuple[str, ...] = ()
    """The answers that the agent offers, if any."""


@dataclass(frozen=True, kw_only=True)
class AskUserHookResult(HookResult):
    """`answer` is what the agent is told. `None` lets it continue without one."""

    answer: str | None = None


@dataclass(frozen=True, kw_only=True)
class OutworlderRunHookParams(HookParams):
    """A flow asks an outworlder made with `Outworlder.new()`."""

    prompt: str
    output_schema: type[BaseModel] | None = None


@dataclass(frozen=True, kw_only=True)
class OutworlderRunHookResult(HookResult):
    """`output` is the answer: text, or what `output_schema` asks for."""

    output: str | BaseModel | Mapping[str, Any] = ""


HOOK_TYPES: dict[HookKind, tuple[type[HookParams], type[HookResult]]] = {
    HookKind.SESSION_START: (SessionStartHookParams, SessionStartHookResult),
    HookKind.USER_PROMPT_SUBMIT: (UserPromptSubmitHookParams, UserPromptSubmitHookResult),
    HookKind.PRE_TOOL_USE: (PreToolUseHookParams, PreToolUseHookResult),
    HookKind.NOTIFICATION: (NotificationHookParams, NotificationHookResult),
    HookKind.STOP: (StopHookParams, StopHookResult),
    HookKind.SESSION_END: (SessionEndHookParams, SessionEndHookResult),
    HookKind.PERMISSION_REQUEST: (PermissionRequestHookParams, PermissionRequestHookResult),
    HookKind.SUBAGENT_START: (SubagentStartHookParams, SubagentStartHookResult),
    HookKind.SUBAGENT_STOP: (SubagentStopHookParams, SubagentStopHookResult),
    HookKind.ASK_USER: (AskUserHookParams, AskUserHookResult),
    HookKind.OUTWORLDER_RUN: (OutworlderRunHookParams, OutworlderRunHookResult),
}

"""What each hook is told and answers. Imported on first use, as dataclasses are slow to make."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from hmz.flows._moments import HookKind
from hmz.flows._values import frozen

if TYPE_CHECKING:
    from pydantic import BaseModel

    from hmz.flows._agents import Session
    from hmz.flows._context import FlowContext


@frozen(kw_only=True)
class HookParams:
    """Every hook is told the context of the agent's flow, and the session of the moment."""

    ctx: FlowContext
    session: Session


@frozen(kw_only=True)
class HookResult:
    """A hook's answer. One made with no arguments changes nothing."""


_Params = TypeVar("_Params", bound=HookParams)
_Result = TypeVar("_Result", bound=HookResult)
HookFn: TypeAlias = Callable[[_Params], Awaitable[_Result]]


@frozen(kw_only=True)
class SessionStartHookParams(HookParams):
    """A session is about to take its first turn."""


@frozen(kw_only=True)
class SessionStartHookResult(HookResult):
    """`context` goes in front of the first prompt."""

    context: str = ""


@frozen(kw_only=True)
class UserPromptSubmitHookParams(HookParams):
    """A prompt is about to go to the agent."""

    prompt: str


@frozen(kw_only=True)
class UserPromptSubmitHookResult(HookResult):
    """`context` is added to the prompt. `block` refuses it: `SessionError` says `reason`."""

    context: str = ""
    block: bool = False
    reason: str = ""


@frozen(kw_only=True)
class PreToolUseHookParams(HookParams):
    """A tool is about to run. A shell call is `"Bash"`, with its line in `input["command"]`."""

    tool: str
    input: Mapping[str, Any]


@frozen(kw_only=True)
class PreToolUseHookResult(HookResult):
    """`block` refuses the tool and tells the agent `reason`."""

    block: bool = False
    reason: str = ""


@frozen(kw_only=True)
class NotificationHookParams(HookParams):
    """The agent has something to tell its user."""

    message: str


@frozen(kw_only=True)
class NotificationHookResult(HookResult):
    """A notification is heard, not answered."""


@frozen(kw_only=True)
class StopHookParams(HookParams):
    """A turn is about to end. `again` counts the times this hook has kept it going."""

    said: str
    again: int = 0


@frozen(kw_only=True)
class StopHookResult(HookResult):
    """`block` keeps the agent going with `reason` as its next prompt, unless that is empty."""

    block: bool = False
    reason: str = ""


@frozen(kw_only=True)
class SessionEndHookParams(HookParams):
    """A session that took a turn is being closed."""


@frozen(kw_only=True)
class SessionEndHookResult(HookResult):
    """The session closes regardless."""


@frozen(kw_only=True)
class PermissionRequestHookParams(HookParams):
    """The CLI asks whether a tool may run."""

    tool: str
    input: Mapping[str, Any]


@frozen(kw_only=True)
class PermissionRequestHookResult(HookResult):
    """`allow=False` refuses the tool and tells the agent `reason`."""

    allow: bool = True
    reason: str = ""


@frozen(kw_only=True)
class SubagentStartHookParams(HookParams):
    """The agent has started a subagent."""

    subagent: str
    task: str = ""


@frozen(kw_only=True)
class SubagentStartHookResult(HookResult):
    """The subagent starts regardless."""


@frozen(kw_only=True)
class SubagentStopHookParams(HookParams):
    """A subagent is about to finish."""

    subagent: str
    said: str = ""


@frozen(kw_only=True)
class SubagentStopHookResult(HookResult):
    """The subagent finishes regardless."""


@frozen(kw_only=True)
class AskUserHookParams(HookParams):
    """The agent has stopped mid-turn to ask its user a question."""

    question: str
    options: tuple[str, ...] = ()


@frozen(kw_only=True)
class AskUserHookResult(HookResult):
    """`answer` is what the agent is told. `None` lets it carry on without one."""

    answer: str | None = None


@frozen(kw_only=True)
class OutworlderRunHookParams(HookParams):
    """A flow asks an outworlder made with `Outworlder.new()`."""

    prompt: str
    output_schema: type[BaseModel] | None = None


@frozen(kw_only=True)
class OutworlderRunHookResult(HookResult):
    """`output` is the answer: text, or what `output_schema` asks for."""

    output: str | BaseModel | Mapping[str, Any] = ""


MOMENTS: dict[HookKind, tuple[type[HookParams], type[HookResult]]] = {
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

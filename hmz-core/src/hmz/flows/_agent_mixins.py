"""What only some CLIs can do, and the roles that ask for one CLI with all of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hmz.flows._agents import Agent, AgentMixin, Session
from hmz.flows._hooks import HookKind

if TYPE_CHECKING:
    from hmz.flows import _hooks as hooks
    from hmz.flows._hooks import HookFn


class GoalCommandAgentMixin(AgentMixin):
    """Grants a prompt that starts `/goal `: the CLI goes on until its model says that is met."""


class LoopCommandAgentMixin(AgentMixin):
    """Grants a prompt that starts `/loop `: the CLI repeats it on a schedule, within one turn."""


class SteeringAgentMixin(AgentMixin):
    """Grants `steer`."""

    async def steer(self, prompt: str, *, session: Session, queued: bool = True) -> None:
        """Put `prompt` into the turn under way, or raise `SessionError` if there is none.

        With `queued=False` the agent is interrupted, and the turn goes on from `prompt`.
        """
        await self._handle.steer(prompt, session, queued)


class PermissionRequestHookAgentMixin(AgentMixin):
    """Grants `on_permission_request`."""

    def on_permission_request(
        self,
        hook: HookFn[hooks.PermissionRequestHookParams, hooks.PermissionRequestHookResult] | None,
    ) -> None:
        self._handle.hang(HookKind.PERMISSION_REQUEST, hook)


class SubagentStartHookAgentMixin(AgentMixin):
    """Grants `on_subagent_start`."""

    def on_subagent_start(
        self, hook: HookFn[hooks.SubagentStartHookParams, hooks.SubagentStartHookResult] | None
    ) -> None:
        self._handle.hang(HookKind.SUBAGENT_START, hook)


class SubagentStopHookAgentMixin(AgentMixin):
    """Grants `on_subagent_stop`."""

    def on_subagent_stop(
        self, hook: HookFn[hooks.SubagentStopHookParams, hooks.SubagentStopHookResult] | None
    ) -> None:
        self._handle.hang(HookKind.SUBAGENT_STOP, hook)


class AskUserHookAgentMixin(AgentMixin):
    """Grants `on_ask_user`."""

    def on_ask_user(
        self, hook: HookFn[hooks.AskUserHookParams, hooks.AskUserHookResult] | None
    ) -> None:
        self._handle.hang(HookKind.ASK_USER, hook)


class ClaudeCodeAgent(
    Agent,
    GoalCommandAgentMixin,
    LoopCommandAgentMixin,
    SteeringAgentMixin,
    PermissionRequestHookAgentMixin,
    SubagentStartHookAgentMixin,
    SubagentStopHookAgentMixin,
    AskUserHookAgentMixin,
):
    """A role that only Claude Code fills."""

    _harness = "claude"


class CodexAgent(
    Agent,
    GoalCommandAgentMixin,
    SteeringAgentMixin,
    PermissionRequestHookAgentMixin,
    SubagentStartHookAgentMixin,
    SubagentStopHookAgentMixin,
    AskUserHookAgentMixin,
):
    """A role that only Codex fills."""

    _harness = "codex"


class KimiCodeAgent(
    Agent,
    GoalCommandAgentMixin,
    SteeringAgentMixin,
    PermissionRequestHookAgentMixin,
    AskUserHookAgentMixin,
):
    """A role that only Kimi Code fills."""

    _harness = "kimi"

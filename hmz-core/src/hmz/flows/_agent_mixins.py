"""Mixins for what only some CLIs can do, and roles that require one particular CLI."""

from hmz.flows import _hooks as hooks
from hmz.flows._agents import Agent, AgentMixin, Session
from hmz.flows._hooks import HookFn, HookKind


class GoalCommandAgentMixin(AgentMixin):
    """Grants a prompt that starts `/goal `: the CLI works until the goal is met."""


class LoopCommandAgentMixin(AgentMixin):
    """Grants a prompt that starts `/loop `: the CLI repeats it on a schedule, within one turn."""


class SteeringAgentMixin(AgentMixin):
    """Grants `steer`."""

    async def steer(self, prompt: str, *, session: Session, queued: bool = True) -> None:
        """Send `prompt` into the turn that `session` is taking.

        With `queued=False` the agent is interrupted first, and the turn continues from `prompt`.

        Raises:
            SessionError: The session has no turn running.
            BudgetExceeded: A budget is spent.
        """
        await self._handle.steer(prompt, session, queued)


class PermissionRequestHookAgentMixin(AgentMixin):
    """Grants `on_permission_request`."""

    def on_permission_request(
        self,
        hook: HookFn[hooks.PermissionRequestHookParams, hooks.PermissionRequestHookResult] | None,
        *,
        inherit: bool = False,
    ) -> None:
        """Register the hook that runs when the CLI asks whether a tool may run. None removes it."""
        self._handle.register(HookKind.PERMISSION_REQUEST, hook, inherit)


class SubagentStartHookAgentMixin(AgentMixin):
    """Grants `on_subagent_start`."""

    def on_subagent_start(
        self,
        hook: HookFn[hooks.SubagentStartHookParams, hooks.SubagentStartHookResult] | None,
        *,
        inherit: bool = False,
    ) -> None:
        """Register the hook that runs when the agent starts a subagent. None removes it."""
        self._handle.register(HookKind.SUBAGENT_START, hook, inherit)


class SubagentStopHookAgentMixin(AgentMixin):
    """Grants `on_subagent_stop`."""

    def on_subagent_stop(
        self,
        hook: HookFn[hooks.SubagentStopHookParams, hooks.SubagentStopHookResult] | None,
        *,
        inherit: bool = False,
    ) -> None:
        """Register the hook that runs when a subagent finishes. None removes it."""
        self._handle.register(HookKind.SUBAGENT_STOP, hook, inherit)


class AskUserHookAgentMixin(AgentMixin):
    """Grants `on_ask_user`."""

    def on_ask_user(
        self,
        hook: HookFn[hooks.AskUserHookParams, hooks.AskUserHookResult] | None,
        *,
        inherit: bool = False,
    ) -> None:
        """Register the hook that runs when the agent asks its user a question. None removes it."""
        self._handle.register(HookKind.ASK_USER, hook, inherit)


class ToolsAgentMixin(AgentMixin):
    """Grants `_tools` and `_mcp_servers`, which give the role's sessions tools of their own."""


class ImagesAgentMixin(AgentMixin):
    """Grants `run(..., images=[...])`."""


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

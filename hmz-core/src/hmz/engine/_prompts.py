"""Building what is sent to a CLI from a flow's prompt."""

import re
from typing import Literal

from pydantic import BaseModel

from hmz._utils.text import well_formed
from hmz.engine._hooks import Hooks
from hmz.engine._schemas import schema_instructions
from hmz.engine._sessions import SessionState
from hmz.flows import (
    CapabilityNotGranted,
    GoalCommandAgentMixin,
    HookKind,
    LoopCommandAgentMixin,
    SessionError,
)
from hmz.plugins import AgentRole, DriverSpec, Image, Prompt

_COMMAND = re.compile(r"/(goal|loop)\s")


def slash_command(text: str, role: AgentRole) -> Literal["goal", "loop"] | None:
    """Return the command that `text` starts with, if any.

    Raises:
        CapabilityNotGranted: The role does not declare that command's mixin.
    """
    match = _COMMAND.match(text)
    if match is None:
        return None
    mixin = GoalCommandAgentMixin if match[1] == "goal" else LoopCommandAgentMixin
    if mixin not in role.mixins:
        raise CapabilityNotGranted(
            f"{role.name!r} was not granted /{match[1]}: add {mixin.__name__} to the role's type"
        )
    return "goal" if match[1] == "goal" else "loop"


async def apply_prompt_hooks(
    text: str, hooks: Hooks, session: SessionState, *, starts_turn: bool
) -> str:
    """Return `text` with the context that the session-start and prompt-submit hooks add.

    Raises:
        SessionError: The prompt-submit hook blocked it.
    """
    if starts_turn and session.start_context is None:
        session.start_context = ""
        started = await hooks.fire(HookKind.SESSION_START, session.public_session)
        session.start_context = started.context
    result = await hooks.fire(HookKind.USER_PROMPT_SUBMIT, session.public_session, prompt=text)
    if result.block:
        raise SessionError(result.reason or "a hook refused the prompt")
    before = session.start_context if starts_turn and not session.has_history else ""
    # A CLI only recognises a slash command at the very start.
    parts = (text, before) if _COMMAND.match(text) else (before, text)
    return "\n\n".join(filter(None, (*parts, result.context)))


def build_prompt(
    text: str,
    role: AgentRole,
    driver: DriverSpec,
    schema: type[BaseModel] | None,
    images: tuple[Image, ...] = (),
) -> Prompt:
    """Return the driver's `Prompt`. The schema goes in its text if the CLI cannot take one."""
    command, text = slash_command(text, role), well_formed(text)
    if schema is None or driver.structured_output:
        return Prompt(text, command, schema, images)
    return Prompt(f"{text}\n\n{schema_instructions(schema)}", command, images=images)

"""The moments of a session that a flow can hang a function on."""

from enum import StrEnum


class HookKind(StrEnum):
    """A moment. Its method on an agent is `on_` and its value."""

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
